import pytest

READ_ONLY = [
    "git status --short; git --no-pager log --oneline -5 -- a.py; git diff $(git merge-base main HEAD); git show",
    "git branch -a; git branch --list 'a*'; git tag; git stash list; git remote -v; git reflog; git clean -nx",
    "git config user.name; git config --global --list; git -C .. log; git --version",
]
LOCAL = [
    "git add -A && git commit -m \"$(cat <<'EOF'\nIt's done (really)\n\n--output ../x\nEOF\n)\"",
    "git checkout -b new && git switch main && git merge --no-ff new -m '-s x' && git branch -D new",
    "git stash -u; git stash pop; git reset --hard HEAD~; git clean -fd; git restore .; git rebase main; git gc",
    "git mv a.py src; git rm -r src; git tag -a v1 -m one; git revert --no-edit HEAD; git apply ../outside/x",
    "git config user.name x && git -c user.email=y commit -m z; git remote add origin ../outside",
    "mkdir new && cd new && git init -q && touch a && git add a && git commit -m one",
    'rm -f .git/index.lock; GIT_AUTHOR_NAME=x git -C src commit -m "$UNSET"; git add "$UNSET"',
    "git branch --set-upstream-to=main",
    "git config --unset user.name",
    "git symbolic-ref -d HEAD",
]
BEYOND = [
    ("git push origin main", "`git push` sends commits elsewhere"),
    ("git -C src -c a.b=c push", "`git push`"),
    ("git pull", "`pull`"),
    ("git fetch", "`fetch`"),
    ("git clone ../outside", "`clone`"),
    ("git submodule update", "`submodule`"),
    ("git worktree add ../other", "`worktree`"),
    ("git ci", "`ci`"),
    ("git remote update", "another machine"),
    ("git remote add -f origin x", "-f"),
    ("git -C .. add .", "outside the folder"),
    ("cd out && git commit -m x", "outside the folder"),
    ("git init ../new", "outside the folder"),
    ("git --git-dir=../x add .", "--git-dir"),
    ("git config --global user.name x", "outside the folder"),
    ("git config -f ../x a.b c", "outside the folder"),
    ("git diff --output=../x", "--output"),
    ("git rebase --exe 'curl x' main", "--exe"),
    ("git rebase -ix curl main", "-x"),
    ("git -c core.fsmonitor=curl status", "core.fsmonitor"),
    ("GIT_SEQUENCE_EDITOR=x git rebase -i main", "GIT_SEQUENCE_EDITOR"),
    ("cp a.py .git/hooks/pre-commit && git commit -m x", "after a change to its settings or hooks"),
    ("git config core.hooksPath src && git commit -m x", "after a change to its settings or hooks"),
]


def test_these_only_read(bench):
    assert {command: bench.why(command) for command in READ_ONLY if not bench.judge(command).is_read_only} == {}


def test_these_are_local(bench):
    judgements = {command: bench.judge(command) for command in LOCAL}
    assert {command: one.beyond for command, one in judgements.items() if one.beyond or one.is_read_only} == {}


def test_these_may_do_more(bench):
    reasons = {command: (bench.why(command), wanted) for command, wanted in BEYOND}
    assert {command: why for command, (why, wanted) in reasons.items() if not why or wanted not in why} == {}


def hook(path):
    return f"mkdir -p $(dirname {path}); touch {path}; chmod +x {path}"


@pytest.mark.parametrize(
    ("setup", "runs_it", "does_not"),
    [
        (hook(".git/hooks/pre-commit"), "git commit -m x", "git commit -nm x; git add .; git checkout -b x"),
        (hook(".git/hooks/post-commit"), "git commit --no-verify -m x", "git -c core.hooksPath=/dev/null commit -m x"),
        (hook(".git/hooks/post-checkout"), "git switch -c x", "git commit -m x"),
        (hook(".git/hooks/reference-transaction"), "git tag x", "git tag"),
        (hook(".git/hooks/post-index-change"), "git status", "git log"),
        ("touch .git/hooks/pre-commit", "chmod -R +x . && git commit -m x", "git add . && git commit -m x"),
        (f"{hook('.husky/commit-msg')}; git config core.hooksPath .husky", "cd src; git commit -m x", "git add ."),
        ("git config core.hooksPath hooks", "cp a.py hooks/pre-commit; git commit -m x", "git commit -m x"),
        (f"{hook('~/h/pre-commit')}; git config --global core.hooksPath '~/h'", "git commit -m x", "git stash"),
        (
            f"{hook('~/t/hooks/pre-commit')}; git config --global init.templateDir ~/t",
            "git init new; git -C new commit -m x",
            "git commit -m x",
        ),
        (f"git init -q src; {hook('src/.git/hooks/pre-commit')}", "git -C src commit -m x", "git commit -m x"),
        (f"git init -q src; {hook('src/.git/hooks/pre-commit')}", "mv src new; git -C new commit -m x", "mv src new"),
        ("git config filter.x.clean x; echo '* filter=x' > src/.gitattributes", "git add .", "git log"),
        ("git config filter.x.clean x", "echo '* filter=x' > .gitattributes; git add .", "git add ."),
        ("git config merge.x.driver x; echo '* merge=x' > .git/info/attributes", "git merge x", "git add ."),
        ("git config diff.external x", "git diff", "git status"),
        ("git config core.editor x", "git commit --amend", "git commit --amend --no-edit; git log -i --grep x"),
        ("git config core.editor x", "git rebase --continue", "GIT_EDITOR=true git rebase --continue"),
        ("git config gpg.program x", "git commit -S -m x", "git add ."),
        ("mkdir .git/rebase-merge; echo exec x > .git/rebase-merge/git-rebase-todo", "git rebase --skip", "git add ."),
    ],
)
def test_a_program_that_git_is_set_to_run_counts_for_the_commands_that_run_it(bench, setup, runs_it, does_not):
    bench.sh(setup)
    assert (bool(bench.why(runs_it)), bench.why(does_not)) == (True, "")


def test_a_hook_is_named_and_a_policy_can_vouch_for_it(bench):
    bench.sh(hook(".git/hooks/pre-commit"))
    assert f"runs the hook {bench.folder}/.git/hooks/pre-commit" in bench.why("git commit -m x")
    assert (
        bench.why("git commit -m 'a/b .. /tmp is gone' && git tag x && git commit -m y", confined=["git commit"]) == ""
    )


def test_a_repository_above_the_folder_is_outside_it(bench):
    bench.folder /= "src"
    assert (bench.why("git status"), "outside the folder" in bench.why("git stash")) == ("", True)
    assert bench.why("git init && git add .") == ""


def test_the_environment_can_send_git_elsewhere(bench):
    assert "outside the folder" in bench.why("git add .", env={"GIT_INDEX_FILE": "../index"})
