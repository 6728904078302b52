"""Rewrite the guardrails' table of toll-free numbers from the installed `phonenumbers`.

    python scripts/toll_free.py

The table is 3 kB. The library takes 46 MB, which is why Shirube does not depend on it.
"""

from pathlib import Path

import phonenumbers
from phonenumbers import PhoneMetadata

TABLE = Path(__file__).resolve().parents[1] / "src/shirube/guardrails/toll_free.txt"


def rows():
    for code, regions in sorted(phonenumbers.COUNTRY_CODE_TO_REGION_CODE.items()):
        plans = (PhoneMetadata.metadata_for_region_or_calling_code(code, each) for each in regions)
        patterns = {plan.toll_free.national_number_pattern for plan in plans if plan.toll_free}
        if patterns := sorted(filter(None, patterns)):
            yield f"{code} {'|'.join(patterns)}\n"


if __name__ == "__main__":
    TABLE.write_text(
        "# A calling code, and the pattern of its toll-free numbers. Made by scripts/toll_free.py\n"
        f"# from phonenumbers {phonenumbers.__version__}: libphonenumber's data, copyright The "
        "Libphonenumber Authors,\n# under the Apache License 2.0.\n" + "".join(rows())
    )
