import pytest

from rollback_ledger.connectors.workspace.masking import masked


@pytest.mark.parametrize(
    "template",
    [
        "PGPASSWORD={} psql",
        "export AWS_SECRET_ACCESS_KEY='{}'",
        "deploy --api-key {} --force",
        "deploy --token={}",
        'curl -H "Authorization: Basic {}" localhost',
        "curl -H 'X-Api-Key: {}' localhost",
        "curl -u admin:{} localhost",
        "git clone https://me:{}@example.com/repository",
        "mysql -uroot -p{} shop",
        '{{"client_secret": "{}"}}',
    ],
)
def test_a_secret_is_masked_and_the_rest_is_kept(template):
    kept = masked(template.format("s3cr3t-value"), {})
    assert kept.replace("'", "").replace('"', "") == template.format("*" * 10).replace("'", "").replace('"', "")


@pytest.mark.parametrize("text", ["mkdir -p a/b && git push -u origin main:main", "cat token.py", "sort --key=2 data"])
def test_an_everyday_command_is_left_as_it_is(text):
    assert masked(text, {"PWD": "origin main", "API_TOKEN": "a"}) == text


def test_a_secret_is_masked_before_the_text_is_cut():
    assert masked(f"echo ghp_{'a' * 36} and more", {}, length=16) == "echo **********…"
