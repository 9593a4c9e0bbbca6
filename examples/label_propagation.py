"""Communities by label propagation (Raghavan, Albert and Kumara): python label_propagation.py GRAPH -o OUTPUT

Each node starts with a label of its own, and keeps taking the label with the most weight among its neighbours. Two
neighbours that move at once may just swap labels, so a round gives every node one of several turns, at random.
"""

from typing import Annotated

import numpy as np

import mapfold as mf
from mapfold import toolkit as tk

TURNS = 4


class LabelOptions(tk.GraphOptions):
    iterations: Annotated[int, tk.Option("The most rounds.", least=1)] = 100


@tk.compiled
def draw(first, second):
    """A random number that depends on these two alone, and so not on the ranks."""
    bits = (np.uint64(first) * np.uint64(0x9E3779B97F4A7C15) ^ np.uint64(second)) * np.uint64(0xD6E8FEB86659FD93)
    return np.int64((bits ^ bits >> np.uint64(32)) * np.uint64(0xD6E8FEB86659FD93) >> np.uint64(33))


@tk.compiled
def vote(offsets, neighbours, weights, seen, nodes, labels, key, turn, keeps):
    """Moves the nodes whose turn it is, and counts the moves. Ties go by luck or, if it `keeps`, to its own label."""
    room = 3 * np.append(np.diff(offsets), 0).max()
    candidates, votes, used = np.full(room, -1, np.int32), np.zeros(room), np.empty(room, np.int64)
    moves = 0
    for node in range(len(nodes)):
        chance = draw(key, nodes[node])
        if chance % TURNS != turn:
            continue
        slots, count = 2 * (offsets[node + 1] - offsets[node]), 0
        for edge in range(offsets[node], offsets[node + 1]):  # add up the votes in a small hash table
            label = seen[neighbours[edge]]
            slot = (label * 0x9E3779B1 & 0xFFFFFFFF) * slots >> 32
            while candidates[slot] != label and candidates[slot] >= 0:
                slot += 1
            used[count] = slot
            count += candidates[slot] < 0
            candidates[slot] = label
            votes[slot] += 1.0 if weights is None else weights[edge]
        best, most = labels[node], (0.0, 1 << 31)
        for slot in used[:count]:
            label = candidates[slot]
            luck = 1 << 31 if keeps and label == labels[node] else draw(chance, label)
            if (votes[slot], luck) > most:
                best, most = label, (votes[slot], luck)
            candidates[slot], votes[slot] = -1, 0.0
        moves += best != labels[node]
        labels[node] = best
    return moves


def take_turn(graph, labels, key, turn, keeps):
    seen = graph.pull(labels)

    def work(part):
        own = part.nodes
        return vote(part.offsets, part.neighbours, part.weights, seen, graph.nodes[own], labels[own], key, turn, keeps)

    return tk.exact_sum(graph.map(work))


@tk.job(LabelOptions, method="label propagation")
def label_propagation(options: LabelOptions) -> mf.Result:
    """Each node with its community, which is named by one of the nodes. Direction is ignored."""
    graph = tk.PartitionedGraph(options, edges="both")
    labels = graph.nodes.copy()
    for number in tk.rounds(options.iterations, {"labels": graph.by_node(labels)}):
        key, keeps = draw(options.seed, number), number % 2 == 1  # random ties alone would never settle
        moves = sum(take_turn(graph, labels, key, turn, keeps) for turn in range(TURNS))
        if not moves:
            tk.note(f"settled in {number + 1} rounds")
            break
    return graph.result({"community": graph.names(labels)})


if __name__ == "__main__":
    mf.command(label_propagation)
