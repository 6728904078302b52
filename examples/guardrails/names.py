"""Masks people's names and street addresses, with Presidio.

pip install presidio-analyzer
python -m spacy download en_core_web_sm

agent = Agent(..., security=Security(pii=Pii(detectors=[presidio()])))
"""

import re
from types import SimpleNamespace

from presidio_analyzer import AnalyzerEngine, Pattern, PatternRecognizer
from presidio_analyzer.nlp_engine import SpacyNlpEngine

# Presidio has no finder for streets, and its model reads sentences, not JSON's fields.
STREET = r"\b\d{1,5} (?:[A-Z][a-z]+ ){1,3}(?:Street|St|Avenue|Ave|Road|Rd|Drive|Lane|Way|Blvd)\b"
NAME_FIELD = r'(?<="(?:first|last|full)_name": ?")[^"]+'


def presidio(model="en_core_web_sm"):
    """A detector for `Pii(detectors=)`. `model` is a spaCy model's name or folder."""
    engine = SpacyNlpEngine([{"lang_code": "en", "model_name": model}])
    analyzer = AnalyzerEngine(nlp_engine=engine)
    for entity, regex in {"ADDRESS": STREET, "PERSON": NAME_FIELD}.items():
        patterns = [Pattern(entity, regex, score=0.9)]
        analyzer.registry.add_recognizer(
            PatternRecognizer(entity, patterns=patterns, global_regex_flags=re.MULTILINE)
        )

    def names_and_streets(text):
        # Shirube's own rules take emails and numbers, at far less cost.
        found = analyzer.analyze(text, "en", entities=["PERSON", "ADDRESS"])
        return [
            SimpleNamespace(start=each.start, end=each.end, kind=each.entity_type)
            for each in found
            # The model takes some codes and pieces of JSON for names.
            if each.entity_type == "ADDRESS"
            or not re.search(r'[\d_"]', text[each.start : each.end])
        ]

    return names_and_streets
