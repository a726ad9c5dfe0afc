"""Label-graph inference as its equations read: one image, one label and one edge at a time.

Each function takes the graph, the module's weights by name, and the layers' activations.
"""

from math import exp, log, sqrt


def _dot(weights, values, signs=None, wanted=None):
    edges = range(len(values)) if signs is None else [j for j, s in enumerate(signs) if s == wanted]
    return sum(weights[j] * values[j] for j in edges)


def _one_pass(graph, w, x, name, order, signed):
    def term(prefix, i, values, signs):
        if not signed:
            return _dot(w[f"{prefix}.weight"][i], values)
        return sum(
            sign * max(_dot(w[key][i], values, signs, sign), 0)
            for sign, key in ((1, f"{prefix}.positive.weight"), (-1, f"{prefix}.negative.weight"))
            if key in w
        )

    a = {}
    for step, t in enumerate(order):
        a[t] = []
        for i in range(len(x[t])):
            inside = [1 if j == i else sign for j, sign in enumerate(graph.within[t][i])]
            value = term(f"{name}within.{step}", i, x[t], inside) + w[f"{name}biases.{step}"][i]
            if step:
                last = order[step - 1]
                value += term(f"{name}between.{step - 1}", i, a[last], graph.signs(t, last)[i])
            a[t].append(value)
    return [a[t] for t in range(len(x))]


def top_down(graph, w, x):
    return _one_pass(graph, w, x, "", range(len(x)), signed=False)


def bidirectional(graph, w, x, signed):
    down = _one_pass(graph, w, x, "down.", range(len(x)), signed)
    up = _one_pass(graph, w, x, "up.", range(len(x))[::-1], signed)

    def mix(weights, i, values):
        return weights[i] * values[i] if signed else _dot(weights[i], values)

    return [
        [
            mix(w[f"from_down.{t}"], i, down[t]) + mix(w[f"from_up.{t}"], i, up[t]) + bias
            for i, bias in enumerate(w[f"biases.{t}"])
        ]
        for t in range(len(x))
    ]


def residual(graph, w, x, given):
    def evidence(name, i, values, signs, vote=0.0):
        if f"{name}.gains" not in w:
            return 0
        weights = [exp(log_weight) for log_weight in w[f"{name}.log_weight"][i]]
        odds = [exp(value) for value in values]
        vote /= sqrt(max(sum(sign != 0 for sign in signs), 1))
        return sum(
            sign * gains[i] * log(1 + _dot(weights, odds, signs, sign))
            + sign * vote * _dot(weights, values, signs, sign)
            for sign, gains in zip((1, -1), w[f"{name}.gains"], strict=True)
        )

    def plus(t, name, sender, vote=0.0, biases=None):
        return [
            value
            if given[t][i] >= 0
            else value
            + evidence(name, i, a[sender], graph.signs(t, sender)[i], vote)
            + (biases[i] if biases else 0)
            for i, value in enumerate(a[t])
        ]

    a = list(x)
    for t in reversed(range(len(x) - 1)):
        a[t] = plus(t, f"up.{t}", t + 1, vote=0.4)
    for t in range(len(x)):
        if t:
            a[t] = plus(t, f"down.{t - 1}", t - 1)
        a[t] = plus(t, f"within.{t}", t, biases=w[f"biases.{t}"])
    return a
