import pytest

from tests.workspace.projects import verdicts


@pytest.mark.parametrize(
    ("setup", "command", "named"),
    [
        ("", "rm a.py; echo x > ../elsewhere", "elsewhere, which is outside the folder"),
        ("", "rm a.py; python3 -c pass", "`python3` may act outside"),
        ("echo '#!/bin/sh' > .git/hooks/pre-commit; chmod +x .git/hooks/*", "rm a.py; git commit -am x", "the hook"),
        (
            "git switch -qc other; ln -s .. up; git add up; git commit -qm up; git switch -q main",
            "git switch -q other && touch up/elsewhere",
            "up/elsewhere, which now leads outside",
        ),
    ],
)
def test_the_folder_is_restored_and_a_case_says_what_else_may_have_happened(project, setup, command, named):
    project.init_git()
    project.sh(setup)
    before = project.dump(skip=[".git"]), project.git_state()
    report = project.undo(project.run(command))
    assert (project.dump(skip=[".git"]), project.git_state()) == before
    assert verdicts(report) == ["reversed", "needs_human/irreversible"]
    assert command in report.steps[1].next_steps[0] and named in report.steps[1].next_steps[1]
