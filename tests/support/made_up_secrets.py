"""Secrets that were never issued, built at run time so that none is in the repository."""

import random
import string

ALNUM = string.ascii_letters + string.digits
HEX = "0123456789abcdef"
UPPER = string.ascii_uppercase + "234567"
URL_SAFE = ALNUM + "-_"
BASE64 = ALNUM + "+/"


def made_up_secrets(seed=0):
    """For each format: the text that holds a secret, and the part of it that must not get out."""
    rng = random.Random(seed)

    def r(count, alphabet=ALNUM):
        return "".join(rng.choices(alphabet, k=count - 1)) + rng.choice("234567")

    def pem(kind):
        body = "\n".join(r(64, BASE64) for _ in range(3))
        return f"-----BEGIN {kind} KEY-----\n", body, f"\n{r(6)}==\n-----END {kind} KEY-----"

    formats = {
        "openai": ("sk-", r(48)),
        "openai_project": ("sk-proj-", r(120, URL_SAFE)),
        "anthropic": ("sk-ant-api03-", r(95, URL_SAFE)),
        "openrouter": ("sk-or-v1-", r(64, HEX)),
        "google_api": ("AIza", r(35, URL_SAFE)),
        "google_oauth": ("ya29.", r(90, URL_SAFE)),
        "google_client": ("GOCSPX-", r(28, URL_SAFE)),
        "aws_id": ("AKIA", r(16, UPPER)),
        "aws_secret": ("aws_secret_access_key = ", r(40, BASE64)),
        "azure_storage": ("AccountName=shop;AccountKey=", r(86, BASE64), "==;"),
        "azure_client": (r(3) + "8Q~", r(34)),
        "github": ("ghp_", r(36)),
        "github_fine": ("github_pat_", f"{r(22)}_{r(59)}"),
        "gitlab": ("glpat-", r(20, URL_SAFE)),
        "slack": ("xoxb-", f"{r(12, string.digits)}-{r(13, string.digits)}-{r(24)}"),
        "slack_webhook": (
            f"https://hooks.slack.com/services/T{r(8, UPPER)}/B{r(8, UPPER)}/",
            r(24),
        ),
        "discord": ("M", f"{r(25)}.{r(6)}.{r(38)}"),
        "discord_webhook": (f"https://discord.com/api/webhooks/{r(18, string.digits)}/", r(68)),
        "telegram": (r(10, string.digits) + ":AA", r(33, URL_SAFE)),
        "stripe": ("sk_live_", r(24)),
        "stripe_webhook": ("whsec_", r(32)),
        "twilio": ("SK", r(32, HEX)),
        "sendgrid": ("SG.", f"{r(22, URL_SAFE)}.{r(43, URL_SAFE)}"),
        "mailgun": ("key-", r(32, HEX)),
        "mailchimp": ("", r(32, HEX), "-us12"),
        "npm": ("npm_", r(36)),
        "pypi": ("pypi-AgEIcHlwaS5vcmc", r(70, URL_SAFE)),
        "docker": ("dckr_pat_", r(27, URL_SAFE)),
        "hugging_face": ("hf_", r(34)),
        "groq": ("gsk_", r(52)),
        "shopify": ("shpat_", r(32, HEX)),
        "square": ("sq0atp-", r(22, URL_SAFE)),
        "digitalocean": ("dop_v1_", r(64, HEX)),
        "databricks": ("dapi", r(32, HEX)),
        "vault": ("hvs.", r(90, URL_SAFE)),
        "linear": ("lin_api_", r(40)),
        "jwt": ("eyJ", f"{r(33, URL_SAFE)}.eyJ{r(60, URL_SAFE)}.{r(43, URL_SAFE)}"),
        "bearer": ("Authorization: Bearer ", r(40)),
        "named": ('"api_key": "', r(32, HEX), '"'),
        "connection_string": ("Server=db;Password=", r(14), ";"),
        "url_password": ("postgresql://app:", r(12), "@db.example.com:5432/shop"),
        "url_password_alone": ("redis://:", r(12), "@cache:6379"),
        "rsa_key": pem("RSA PRIVATE"),
        "openssh_key": pem("OPENSSH PRIVATE"),
        "cut_short_key": pem("PRIVATE")[:2],
    }
    return {name: ("".join(parts), parts[1]) for name, parts in formats.items()}
