"""GraphML. Nested graphs count as part of the whole."""

from xml.etree.ElementTree import Element

from mapfold.data.read_options import ReadOptions
from mapfold.io.files import File
from mapfold.io.networks.elements import COMMENT, elements, required
from mapfold.io.networks.network import ID, Builder, Network
from mapfold.runtime.errors import InputError


def read_graphml(file: File, options: ReadOptions) -> Network:
    builder, titles, defaults = Builder(file.path), dict[str | None, str](), dict[str, str]()
    direction, is_from_igraph, named_by = None, False, ID

    def attributes(element: Element) -> dict[str, str | None]:
        return {titles.get(data.get("key"), data.get("key", "")): data.text for data in element.findall("data")}

    def id_of(element: Element, attribute: str) -> str:
        """igraph calls its vertices n0, n1 and so on."""
        id = required(file, element, attribute)
        return id.removeprefix("n") if is_from_igraph else id

    for element in elements(file, "graphml", ("key", "node", "edge", "hyperedge")):
        if element.tag == "edge":
            own = element.get("directed")
            is_undirected = own in ("false", "0") if own else direction == "undirected"
            builder.add_edge(id_of(element, "source"), id_of(element, "target"), attributes(element), is_undirected)
        elif element.tag == "node":
            drawn = next(element.iter("y:NodeLabel"), None)  # by yEd
            builder.add_node(
                id_of(element, "id"),
                attributes(element) if drawn is None else {**attributes(element), "label": drawn.text},
            )
            named_by = named_by if drawn is None else "label"
        elif element.tag == "key":
            titles[element.get("id")] = title = element.get("attr.name") or required(file, element, "id")
            if element.get("for", "all") in ("edge", "all") and (default := element.findtext("default")):
                defaults[title] = default
        elif element.tag == "graph":
            direction = direction or element.get("edgedefault")
        elif element.tag == COMMENT:
            is_from_igraph |= "Created by igraph" in element.attrib["text"] and not builder.places
        else:
            raise InputError(f"{file.path} has hyperedges, which Mapfold does not read; save them as plain edges")
    directed = None if direction is None else direction != "undirected"
    return builder.finish(options, directed, "name" if is_from_igraph else named_by, defaults)
