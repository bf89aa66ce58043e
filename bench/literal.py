"""The published algorithms, written as their descriptions read: a loop for every "for each".

They share no logic with the library. Tests use them as oracles, and the benchmark as baselines.
"""

import math

import numpy as np
import torch
import torch.nn.functional as F


def _centre(box):
    return (box[0] + box[2]) / 2, (box[1] + box[3]) / 2


def _overlaps(a, b):
    return min(a[2], b[2]) - max(a[0], b[0]) + 1 > 0 and min(a[3], b[3]) - max(a[1], b[1]) + 1 > 0


def _corners(box):
    return [(box[0], box[1]), (box[2], box[1]), (box[0], box[3]), (box[2], box[3])]


def algorithm_1(points, boxes, scores, is_person, thresholds=(0.4, 0.1, 0.05), max_corner=80):
    "IP-Net's grouping. `points` are (x, y, vx, vy, action, score); the result maps (human, action, object) to a score."
    found = {}
    for h, human in enumerate(boxes):
        for o, thing in enumerate(boxes):
            if not is_person[h] or o == h:
                continue
            for x, y, vx, vy, action, score in points:
                if scores[h] > thresholds[0] and scores[o] > thresholds[1] and score > thresholds[2]:
                    own = (x - vx, y - vy, x + vx, y + vy)
                    hx, hy = _centre(human)
                    ox, oy = _centre(thing)
                    reference = (min(hx, ox), min(hy, oy), max(hx, ox), max(hy, oy))
                    distances = [math.dist(a, b) for a, b in zip(_corners(own), _corners(reference), strict=True)]
                    if _overlaps(own, human) and _overlaps(own, thing) and max(distances) < max_corner:
                        found[h, action, o] = max(found.get((h, action, o), 0), scores[h] * scores[o] * score)
    return found


def decode_per_class(heat, vectors, top_k=100, stride=4):
    "CenterNet's decoding of one image: the best `top_k` peaks of each class, and then the best of those."
    peaks = heat * (F.max_pool2d(heat, 3, stride=1, padding=1) == heat)
    scores, places = peaks.flatten(1).topk(top_k)
    best, ranks = scores.flatten().topk(top_k)
    points = []
    for score, rank in zip(best.tolist(), ranks.tolist(), strict=True):
        row, column = divmod(int(places.flatten()[rank]), heat.shape[-1])
        vx, vy = (vectors[:, row, column].clamp(min=0) * stride).tolist()
        points.append(((column + 0.5) * stride, (row + 0.5) * stride, vx, vy, rank // top_k, score))
    return points


def heatmaps(rows, actions, cells, sigma=3.5):
    "One sample's target heatmaps in NumPy, from rows of (action, column, row, ...)."
    heat = np.zeros((actions, cells, cells), dtype=np.float32)
    radius = int(3 * sigma)
    y, x = np.ogrid[:cells, :cells]
    for action, column, row, *_ in rows:
        near = (abs(x - column) <= radius) & (abs(y - row) <= radius)
        gaussian = np.exp(-((x - column) ** 2 + (y - row) ** 2) / (2 * sigma**2)) * near
        heat[int(action)] = np.maximum(heat[int(action)], gaussian)
    return heat


def dense_focal_loss(logits, heat):
    "CornerNet's loss as it is usually written, on clamped probabilities."
    p = logits.sigmoid().clamp(1e-4, 1 - 1e-4)
    positive = heat.eq(1).float()
    negative = heat.lt(1).float()
    hits = (torch.log(p) * torch.pow(1 - p, 2) * positive).sum()
    misses = (torch.log(1 - p) * torch.pow(p, 2) * torch.pow(1 - heat, 4) * negative).sum()
    return -(hits + misses) / positive.sum().clamp(min=1)


def _iou(a, b):
    shared = max(min(a[2], b[2]) - max(a[0], b[0]), 0) * max(min(a[3], b[3]) - max(a[1], b[1]), 0)
    union = (a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - shared
    return shared / union if union > 0 else 0.0


def hico_ap(truth, guesses):
    "One class's 11-point AP. `truth` is (image, human, object); `guesses` also have a score."
    taken = set()
    hits = 0
    precision = []
    recall = []
    for rank, (image, human, thing, _) in enumerate(sorted(guesses, key=lambda g: (-g[3], g[0])), 1):
        best = None
        most = -1
        for number, (where, true_human, true_thing) in enumerate(truth):
            overlap = min(_iou(human, true_human), _iou(thing, true_thing))
            if where == image and overlap > most:
                best = number
                most = overlap
        if most >= 0.5 and best not in taken:
            taken.add(best)
            hits += 1
        precision.append(hits / rank)
        recall.append(hits / len(truth))
    levels = [max((p for p, r in zip(precision, recall, strict=True) if r >= k * 0.1), default=0) for k in range(11)]
    return sum(levels) / 11


def _spatial(boxes, size):
    "The sixteen numbers of every edge, as (sender, receiver, 16)."
    count = len(boxes)
    size = torch.as_tensor(size, dtype=boxes.dtype)
    sides = boxes[:, 2:] - boxes[:, :2]
    centres = (boxes[:, 2:] + boxes[:, :2]) / 2
    own = torch.cat([boxes / size.repeat(2), sides.prod(1, keepdim=True) / size.prod()], dim=1)
    parts = [own[:, None].expand(-1, count, -1), own.expand(count, -1, -1)]
    parts += [(boxes[:, None, :2] - boxes[:, :2]) / sides, (sides[:, None] / sides).log()]
    return torch.cat([*parts, (centres[:, None] - centres) / size], dim=2)


def _pose_layer(layer, x):
    return layer.norm(layer.linear(x)).relu()


def vspgmn_logits(network, boxes, size, people, looks, words, poses, each=False):
    """The paper-sized network on one image, with every layer applied to concatenated inputs, per edge and per pair.

    The edges go through together, or with `each` one at a time. The result has a row for each of the returned pairs.
    """

    def apply(layer, *parts):
        rows = torch.cat(parts, dim=1)
        return torch.stack([layer(row) for row in rows]) if each else layer(rows)

    count = len(boxes)
    spatial = _spatial(boxes, size)
    j, i = torch.tensor([(j, i) for j in range(count) for i in range(count) if i != j]).T  # by receiver

    def heard(graph, edges, messages):
        attention = F.leaky_relu(graph.attention(edges), 0.2).view(count, count - 1).softmax(dim=1)
        return (attention[..., None] * messages.view(count, count - 1, -1)).sum(dim=1)

    visual = network.vsgats.visual[0]
    semantic = network.vsgats.semantic
    readout = network.vsgats.readout
    pose = network.pmn
    e = apply(visual.edge.whole, looks[i], spatial[i, j], looks[j]).relu()
    f = apply(semantic.edge.whole, words[i], words[j]).relu()
    v = apply(visual.node, looks, heard(visual, e, looks[i] + e)).relu()
    w = apply(semantic.node, words, heard(semantic, f, words[i])).relu()
    h = j[people[j]]
    o = i[people[j]]
    hidden = apply(readout.pair.whole, v[o], w[o], spatial[o, h], v[h], w[h]).relu()

    sides = boxes[:, 2:] - boxes[:, :2]
    centres = (boxes[:, 2:] + boxes[:, :2]) / 2
    x = (poses[h, :, :2] - centres[o, None]) / torch.as_tensor(size, dtype=boxes.dtype)
    y = (poses[h, :, :2] - centres[h, None]) / sides[h, None]
    x = _pose_layer(pose.relative[1], _pose_layer(pose.relative[0], x))
    y = _pose_layer(pose.convolution, pose.skeleton @ _pose_layer(pose.absolute, y))
    summary = _pose_layer(pose.summary, _pose_layer(pose.merge, torch.cat([x, y], dim=2)).flatten(1))
    return torch.stack([h, o], dim=1), readout.paired(hidden) + pose.paired(summary)
