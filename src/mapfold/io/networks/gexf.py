"""GEXF, as Gephi and NetworkX write it. An edge's weight is 1 unless it has another."""

from xml.etree.ElementTree import Element

from mapfold.data.read_options import ReadOptions
from mapfold.io.files import File
from mapfold.io.networks.elements import elements, required
from mapfold.io.networks.network import ID, Builder, Network


def read_gexf(file: File, options: ReadOptions) -> Network:
    builder, titles, defaults = Builder(file.path), dict[tuple[str, str | None], str](), dict[str, str]()
    direction, named_by = "undirected", "label"

    def attributes(element: Element, own: str) -> dict[str, str]:
        """A value that changes over time is kept as a list, which is no number."""
        found: dict[str, str] = {}
        for value in element.iter("attvalue") if len(element) else ():
            key = value.get("for", value.get("id", ""))
            title = titles.get((element.tag, key), key)
            found[title] = f"{found[title]}; {value.get('value')}" if title in found else value.get("value", "")
        found.pop("networkx_key", None)
        return {own: element.attrib[own], **found} if own in element.attrib else found

    for element in elements(file, "gexf", ("attributes", "node", "edge", "creator")):
        if element.tag == "edge":
            ends, found = (required(file, element, end) for end in ("source", "target")), attributes(element, "weight")
            builder.add_edge(next(ends), next(ends), found, element.get("type", direction) != "directed")
            if "weight" in found:
                defaults.setdefault("weight", "1")
        elif element.tag == "node":
            builder.add_node(required(file, element, "id"), attributes(element, "label"))
        elif element.tag == "attributes":
            for attribute in element:
                owner, key = element.get("class", "node"), attribute.get("id", "")
                titles[owner, key] = attribute.get("title", key)
                if owner == "edge" and (default := attribute.findtext("default")):
                    defaults[titles[owner, key]] = default
        elif element.tag == "graph":
            direction = element.get("defaultedgetype", direction)
        elif "NetworkX" in (element.text or ""):  # whose ids are the nodes themselves
            named_by = ID
    return builder.finish(options, direction == "directed", named_by, defaults)
