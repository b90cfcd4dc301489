"""What the pipeline computes: a toy sentiment model, whose right answers are known."""

import time

STAGES = ("producer", "preprocess", "inference", "postprocess", "observer")
REQUESTS = 200
_WEIGHTS = {"great": 2, "good": 1, "the": 0, "film": 0, "dull": -1, "awful": -2}


def review(number: int) -> str:
    """Six words, by arithmetic that aeron/Workload.java can repeat."""
    words = list(_WEIGHTS)
    return " ".join(words[number * 28837 // 6**place % 6] for place in range(6)).title()


def tokenize(text: str) -> list[str]:
    return text.lower().split()


def score(tokens: list[str]) -> int:
    time.sleep(0.001)  # stands in for the model's run time
    return sum(_WEIGHTS[token] for token in tokens)


def label(total: int) -> str:
    return f"{'positive' if total > 0 else 'negative'} ({total:+})"


WORK = dict(zip(STAGES, (review, tokenize, score, label, str), strict=True))


def right_answers(requests: int) -> list[str]:
    return [label(score(tokenize(review(number)))) for number in range(requests)]
