"""A client of an exported model, written from docs/onnx.md alone. It imports nothing of ours."""

import json
import re

import numpy as np
import onnxruntime
import pandas as pd

_MASK = 2**64 - 1


def mix(first, second):
    bits = (first * 0x9E3779B97F4A7C15 + second) & _MASK
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9 & _MASK
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB & _MASK
    return bits ^ bits >> 31


def lowered(text):
    return "".join(letter.lower()[0] for letter in text)


def plain_spaces(text):
    text = re.sub(r"[\u00a0\u1680\u2000-\u200a\u202f\u205f\u3000]", " ", text)
    invisible = r"[\u00ad\u061c\u180e\u200b\u200e\u200f\u202a-\u202e"
    invisible += r"\u2060-\u2064\u2066-\u2069\ufeff]"
    return re.sub(invisible, "", text).strip(" \u200c\u200d")


def text_hash(text):
    state = 0xCBF29CE484222325
    for byte in text.encode():
        state = (state ^ byte) * 0x100000001B3 & _MASK
    return mix(state, 0)


class Client:
    def __init__(self, path):
        self.session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
        self.metadata = self.session.get_modelmeta().custom_metadata_map
        self.outputs = json.loads(self.metadata["outputs"])
        self.missing = {lowered(word) for word in json.loads(self.metadata["missing"])}
        for case in json.loads(self.metadata["test_tokens"]):
            assert self.token(case["column"], case["value"]) == int(case["token"]), case

    def token(self, column, value):
        name = re.sub(r"[\s_-]+", "_", column.strip().casefold())
        text = "" if pd.isna(value) else str(value)
        if self.metadata.get("plain_spaces") == "true":
            text = plain_spaces(text)
        text = lowered(text.strip())
        text = re.sub(r"^(-?[0-9]+|.*:[0-9][0-9])\.0+$", r"\1", text)
        token = mix(text_hash(name), text_hash("" if text in self.missing else text))
        return token - 2**64 * (token >> 63)

    def numbers(self, frame, column):
        """[rows, the places that the column takes]"""
        length = json.loads(self.metadata["vector_lengths"]).get(column)
        if length is None:
            return frame[[column]].to_numpy(float)
        vectors = [[np.nan] * length if cell is None else cell for cell in frame[column]]
        return np.array(vectors, float).reshape(len(frame), length)

    def predict(self, frame):
        """Its times are on the model's wall clock."""
        wall = pd.DatetimeIndex(frame[self.metadata["time"]])
        zone = self.metadata["timezone"]
        is_first = np.ones(len(wall), bool)
        real = wall.tz_localize(zone, ambiguous=is_first, nonexistent=pd.Timedelta("1h"))
        walls = real.tz_localize(None)
        if zone_column := self.metadata["timezone_column"]:
            in_own_zones = map(pd.Timestamp.tz_convert, real, frame[zone_column])
            walls = pd.DatetimeIndex([time.tz_localize(None) for time in in_own_zones])
        columns = json.loads(self.metadata["categorical"])
        tokens = [[self.token(name, value) for value in frame[name]] for name in columns]
        numbers = [self.numbers(frame, name) for name in json.loads(self.metadata["numeric"])]
        inputs = {
            "time": real.as_unit("us").asi8,
            "wall_time": walls.as_unit("us").asi8,
            "numeric": np.hstack([np.empty((len(frame), 0)), *numbers]).astype(np.float32),
            "categories": np.array(tokens, np.int64).reshape(len(columns), len(frame)).T.copy(),
        }
        return self.session.run(["prediction"], inputs)[0]
