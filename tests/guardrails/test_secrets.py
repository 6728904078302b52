import json

import pytest

from tests.support.made_up_secrets import made_up_secrets
from tests.support.screens import screen_for


@pytest.mark.parametrize(
    "code",
    [
        "secret_key = base64.urlsafe_b64encode(os.urandom(32))",
        "apiKey: process.env.AUTH0_API_KEY,",
        "connect(password=process.env.DB2_PASSWORD)",
        "connect(password=os.environ['DB2_PASS'])",
        "access_token = response.oauth2.data",
        "private_key = ed25519.Ed25519PrivateKey.generate()",
        "access_token = self.oauth2_access_token",
        "const accessToken = getOAuth2AccessToken(user)",
        'api_key: "AUTH0_MANAGEMENT_API_KEY"',
        "postgres://app:${DB_PASSWORD}@db",
        "postgres://app:{settings.password}@db.example.com",
        "postgres://app:<your-password>@db",
        "ftp://username:password@example.com/file",
        "Server=db;Password=${DB2_PASSWORD};",
    ],
)
async def test_what_only_names_a_secret_is_unchanged(code):
    assert await screen_for().result("read", code) == code
    assert (await screen_for().answer(code)).shown == code


@pytest.mark.parametrize(
    ("before", "secret", "after"),
    [
        ("connect(password=", "Xk39sdfj2aQ", ")"),
        ("password=", "john.smith1985", ""),
        ("password=", "Summer(2024)x", ""),
        ("password=", "$ecret_Pass99", ""),
        ("API_KEY=", "my_secret_key_123", ""),
        ('api_key = "', "my.s3cret.api_key", '"'),
        ("postgres://app:", "${PASSWORD:-hunter2}", "@db"),
        ("postgres://app:", "$uperS3cret", "@db"),
        ("postgres://app:", "password", "@db"),
    ],
)
def test_a_value_that_looks_like_code_is_removed(before, secret, after):
    assert screen_for().mask(before + secret + after) == f"{before}[REDACTED]{after}"


@pytest.mark.parametrize(
    "frame", ["{}", '"{}"', "`{}`", "connect(key='{}')", "support@acme.com {}"]
)
def test_no_format_passes_for_being_in_quotes_or_code(frame):
    for seed in range(20):
        for name, (holder, secret) in made_up_secrets(seed).items():
            assert secret[:8] not in screen_for().mask(frame.format(holder)), name
            assert secret[:8] not in screen_for().mask(json.dumps(holder), in_json=True), name
