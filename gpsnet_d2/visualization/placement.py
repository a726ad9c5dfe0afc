"""Where the nodes of a small graph go on the page."""

import networkx
import numpy as np

# The length of an edge in pixels, across and down: nodes are much wider than high.
EDGE = np.array([118.0, 62.0])
MARGIN = np.array([26.0, 16.0])
TRIES = 12


def place(sizes: np.ndarray, edges: list[tuple[int, int]]) -> np.ndarray:
    """(N, 2) widths and heights -> (N, 2) centres. Connected parts lie one below the other."""
    graph = networkx.DiGraph(edges)
    centres, top = np.zeros_like(sizes, float), 0.0
    parts = [sorted(part) for part in networkx.weakly_connected_components(graph)]
    for nodes in sorted(parts, key=len, reverse=True):
        part = networkx.relabel_nodes(graph.subgraph(nodes), {n: i for i, n in enumerate(nodes)})
        own = _place_connected(sizes[nodes], part)
        low, high = (own - sizes[nodes] / 2).min(axis=0), (own + sizes[nodes] / 2).max(axis=0)
        centres[nodes] = own - [(low[0] + high[0]) / 2, low[1] - top]
        top += high[1] - low[1] + 2 * MARGIN[1]
    return centres - (centres - sizes / 2).min(axis=0, initial=np.inf)


def _place_connected(sizes: np.ndarray, graph: networkx.DiGraph) -> np.ndarray:
    """The tidiest of several stress layouts (Gansner, Koren and North 2004)."""
    count, edges = len(sizes), np.array(graph.edges)
    hops = networkx.floyd_warshall_numpy(graph.to_undirected(), range(count))
    weights = np.divide(1, hops**2, out=np.zeros_like(hops), where=hops > 0)
    solver = np.linalg.pinv(np.diag(weights.sum(axis=1)) - weights)
    points = np.random.default_rng(0).normal(size=(TRIES, count, 2)).view(complex)[..., 0]
    for _ in range(150):
        offsets = points[:, :, None] - points[:, None]
        points = (weights * hops * offsets / (abs(offsets) + 1e-9)).sum(axis=2) @ solver
    stress = (weights * (abs(offsets) - hops) ** 2).sum(axis=(1, 2))
    best = points[np.argmin(stress + _crossings(points, edges))]

    # A lone triplet reads from left to right. Longer parts stand upright, to fit beside a picture.
    best /= np.exp(0.5j * np.angle((best**2).sum()))
    best *= 1j if np.ptp(best.real) > 4.2 else 1
    centres = np.column_stack([best.real, best.imag])
    centres *= np.where(np.diff(centres[edges], axis=1).sum(axis=0) < 0, -EDGE, EDGE)
    return _separated(centres, sizes + MARGIN)


def _crossings(points: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """(T, N) complex positions -> (T,) how many pairs of edges cross."""
    starts, ends = points[:, edges[:, 0]], points[:, edges[:, 1]]
    along = (ends - starts).conj()[:, :, None]
    sides = [((end[:, None] - starts[:, :, None]) * along).imag for end in (starts, ends)]
    straddles = sides[0] * sides[1] < -1e-6
    return (straddles & straddles.transpose(0, 2, 1)).sum(axis=(1, 2)) / 2


def _separated(centres: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Push overlapping rectangles apart, each pair along the axis where that is easier."""
    needed = (sizes[:, None] + sizes) / 2
    order = np.arange(len(sizes))
    tie_break = 1e-6 * (order[:, None] - order)[..., None]
    for _ in range(200):
        offsets = centres[:, None] - centres + tie_break
        depth = needed - abs(offsets)
        overlapping = (depth > 1).all(axis=2) & (order[:, None] != order)
        if not overlapping.any():
            break
        easier = depth / EDGE <= (depth / EDGE).min(axis=2, keepdims=True)
        centres = centres + 0.5 * (np.sign(offsets) * depth * easier * overlapping[..., None]).sum(
            1
        )
    return centres
