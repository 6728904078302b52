"""What the built-in relations mean. Any other relation is stored as it comes, with many values."""

OBJECT_TYPES = {
    "NAMED": "name",
    "WORKS_ON": "project",
    "WORKS_AT": "organization",
    "WORKS_AS": "occupation",
    "STUDIES_AT": "organization",
    "LIVES_IN": "place",
    "USES": "technology",
    "PREFERS": "preference",
    "DISLIKES": "preference",
    "OWNS": "thing",
    "HAS_PET": "pet",
    "HAS_FAMILY": "person",
    "FOLLOWS_DIET": "diet",
    "ALLERGIC_TO": "thing",
    "CALLED": "name",
}

SINGLE_VALUED = frozenset({"NAMED", "LIVES_IN", "WORKS_AT", "STUDIES_AT"})
"""A newer value of one of these ends the older."""

OPPOSITES = {"PREFERS": "DISLIKES", "DISLIKES": "PREFERS"}

MOVABLE = ("WORKS_ON", "WORKS_AT", "STUDIES_AT", "LIVES_IN", "USES", "PREFERS", "FOLLOWS_DIET")
"""What "I moved from X to Y" can be about. The graph's edge to X says which."""

LASTING = frozenset({"NAMED", "CALLED", "HAS_FAMILY", "ALLERGIC_TO"})
"""These stay true however long they go unmentioned, so they do not decay."""

PROFILE = ("NAMED", "LIVES_IN", "WORKS_AT", "STUDIES_AT", "FOLLOWS_DIET", "ALLERGIC_TO")
"""These reach the prompt however many stronger facts there are."""
