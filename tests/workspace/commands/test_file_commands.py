import pytest

READ_ONLY = [
    "",
    "# nothing",
    "ls -la; cat /etc/hostname ../outside/x out/x | grep -n x | sort -u | uniq -c | head -3",
    "ls | grep a | wc -l\ncat a.py 2>/dev/null >&2\nls > /dev/null 2>&1",
    "sed -n '1,5p;/we/{s/e/w/p}' a.py; awk -F, '$1 > 2 || /a|b/ {print $2}' a.py",
    "find / -name '*.py' -type f -exec grep -l x {} + ; find . -print0 | xargs -0 wc -l",
    'echo "$(date) `whoami` $HOME ${#HOME} $((1 + 2))" \'$(curl)\' "\\$(curl)"',
    "cat <<'EOF'\n$(curl) `curl`\nEOF",
    "[ -f a.py ] && [[ $HOME == /* ]] || test -d src; (( 1 < 2 ))",
    "diff <(sort a.py) <(sort b.py); cat <<< $HOME; tar tzf a.tgz; gzip -dc a.gz; bash -n x.sh",
    "cd /; ls; command -v curl; which python; time ls; rg -n 'a|b' -g '*.py'; tree -L 2",
    "case $HOME in /*) ls ;; *) pwd ;; esac; until [ -e a.py ]; do sleep 1; done",
    "ls \\\n  -l \\\n  src",
]
CONFINED = [
    "sed -i s/a/b/ *.py && rm -rf build .env && git commit -am wip",
    "mkdir -p a/b/{c,d} && touch a/b/f{1..3} && cp -r a z && mv z y && rmdir -p a/b/c",
    "chmod +x a.py; chmod -x b.py; chmod -R go-w .; chown -R 1:1 src; truncate -s 0 a.py; install -m 600 a.py z",
    "echo a > 'a b' >> c 2> d &> e; > f; printf '%s\\n' a | tee -a g; dd if=/dev/zero of=h count=1; sort -o i a.py",
    "cat > new.py <<EOF\nhome = '$HOME'  # \\$(curl)\nEOF\nrm a.py",
    "cat <<-'EOF' > new.py && rm a.py\n\tit's $(curl)\n\tEOF",
    "cp /etc/hostname ../outside/x out/x .",
    "rm out x.lnk; mv in other; ln -s /etc/hostname host; ln -sfn src out",
    "sed -i.bak -e s/x/y/ x.lnk; echo x > in/new; rm in/../a.py",
    "ln -s a.py alias && echo x >> alias; ln a.py hard",
    "cd src && rm ../a.py",
    "cd src; rm ../a.py; cd ..; rm b.py",
    "mkdir -p new/deep\ncd new/deep\ntouch a ../b\ncd ../..\nrm a.py",
    "(cd /; ls); cd .. | cat; rm a.py",
    "cd .. && rm work/a.py",
    "cd /tmp && ls && cd - && split -l 1 a.py part",
    "touch $'two\\nlines' 'a $b' -- -x; rm ./*",
    "cd missing || exit 1; rm ../a.py",
    'rm "$PWD/a.py" $(pwd)/b.py; cd "$(git rev-parse --show-toplevel)" && rm .env',
    'D=build; export N="$D/x"; rm -rf $D "${N}"/*; LC_ALL=C env A=1 nice -n 5 timeout 5 /bin/rm a.py',
    'for f in *.py src/*.py; do mv "$f" "${f%.py}.txt"; cp $f "$(dirname $f)/$(basename $f .py).bak"; done',
    'for i in 1 2 $(seq 3); do touch "f$i"; done; for ((i = 0; i < 3; i++)); do touch g$i; done',
    'i=0; while [ $i -lt 3 ]; do touch "f$i"; i=$((i + 1)); done; cp a.py "a-$(date +%F).py"',
    "if [ -f a.py ]; then rm a.py; elif true; then rm b.py; else { rm .env; }; fi",
    "find . -name '*.pyc' -delete; find . -type d -name __pycache__ -prune -exec rm -rf {} +",
    "find . -name '*.py' -exec chmod +x {} \\; ; find src -type f -exec sh -c 'mv \"$1\" \"$1.bak\"' _ {} \\;",
    "find . -name '*.py' -print0 | xargs -0 sed -i s/a/b/; grep -rl a . | grep -v test | xargs -I{} cp {} {}.bak",
    "find . -name '*.py' | while IFS= read -r f; do echo >> \"$f\"; done",
    'while read -r f; do rm "$f"; done < <(git ls-files); rm $(ls -t | tail -n +3)',
    "files=$(grep -rl a src); sed -i s/a/b/ $files",
    "tar czf a.tgz src && mkdir new && tar -xzf a.tgz -C new; zip -r a.zip src; unzip a.zip -d src; gzip a.py",
    "patch -p1 < ../outside/x; bash -lc 'cd src && rm c.py'",
    "set -euo pipefail\ntouch a & touch b &\nwait",
]
OUTSIDE = [
    "rm ../outside/x",
    "rm /etc/hostname",
    "echo x > ~/.bashrc",
    'touch "$HOME/x"',
    "dd of=~/x",
    "rm src/../../x",
    "rm ../work2/x",
    "mv ../outside/x .",
    "mv a.py ..",
    "cp -t .. a.py",
    "cp --target-directory=.. a.py",
    "cp a.py -v ..",
    "mkdir -p ../new/../work/x",
    "rm {a.py,../x}",
    "rm ../out*/*",
    "chmod 700 .*",
    "rm > log ../x",
    "rm <<EOF ../x\nEOF",
    "ls 2> ../log",
    "ls >& ../log",
    "{ ls; } > ../log",
    "cat <<EOF > ../x\na\nEOF",
    "cat <<EOF | tee ../x\na\nEOF",
    "cat <<EOF && rm ../x\na\nEOF",
    "cat <<EOF\n$(rm ../x)\nEOF",
    'echo "a $(rm ../x)"',
    "x=`rm ../x`",
    '[ -n "$(rm ../x)" ]',
    "cat <(rm ../x)",
    "echo $(> ../x)",
    "echo x > x.lnk",
    "echo x > out/new",
    "rm -rf out/",
    "rm out/x",
    "rm out/../x",
    "chmod 600 *.lnk",
    "cp a.py out",
    "mv a.py out",
    "ln -s a.py out",
    "cp src/x.lnk .",
    "sed -i --follow-symlinks s/a/b/ x.lnk",
    "ln -s .. up && touch up/x && rm up",
    "ln -s .. up && touch u*/x",
    "ln -s ../outside up && cp a.py up",
    "mv out other && touch other/x",
    "mv .venv env && echo > env/python",
    "ln -s .. src/up && mv src/up . && touch up/x",
    "cp -a out other && touch other/x",
    "ln ../outside/x hard",
    "cd .. && touch x",
    "cd; touch x",
    "cd out && touch x",
    "cd in/../..; touch x",
    "cd missing; rm ../x",
    "cd missing || rm ../x",
    "! cd missing && rm ../x",
    "rm -r src; cd src; rm ../x",
    "(cd src); rm ../x",
    "cd src | cat; rm ../x",
    "cd .. && echo x > f",
    "command cd ..; touch x",
    "if false; then cd src; fi; rm ../x",
    "cd src; for i in 1 2 3; do touch x; cd ..; done",
    "ls | sort | head  # the first\nrm ../x 2>&1",
    "for f in a.py ../x; do rm $f; done",
    "f='a ../x'; rm $f",
    "f=../x; f=a true; rm $f",
    "find .. -name x -delete",
    "find . ../outside -name x -exec rm {} +",
    "find . -name a.py -exec cp {} .. \\;",
    "find .. -name x | xargs rm",
    "echo a ../x | xargs rm",
    "grep -rl x .. | xargs sed -i s/a/b/",
    "ls ../outside/* | while read f; do rm $f; done",
    "sort -o ../x a.py",
    "uniq a.py ../x",
    "tar czf ../a.tgz .",
    "tar -xf a.tar -C ..",
    "unzip a.zip -d ..",
    "zip ../a a.py",
    "gzip ../outside/x",
    "patch -d .. -p1",
    "timeout 5 env A=1 bash -c 'rm ../x'",
]
DOUBTED = [
    ("curl -X POST example.com", "`curl` may act outside the folder"),
    ("ls && python3 build.py", "`python3`"),
    ("./ls", "`./ls`"),
    ("sudo rm a.py", "`sudo`"),
    ("eval ls", "`eval`"),
    ("source x.sh", "`source`"),
    ("$COMMAND a.py", "may act outside"),
    ("bash x.sh", "runs a script"),
    ("echo ls | sh", "runs a script"),
    ("find . -exec curl {} +", "`curl`"),
    ("ls | xargs kill", "`kill`"),
    ("find . -fprint ../x", "-fprint"),
    ("cp --parents a.py src", "--parents"),
    ("rg --pre=x a", "--pre"),
    ("sort --compress-program x", "--compress-program"),
    ("tar -xPf a.tar", "-P"),
    ("tar cf host:a.tar .", "another machine"),
    ("date 01010000", "clock"),
    ("sed 's/a/b/w ../x' a.py", "script"),
    ("sed -e p -e '1e curl' a.py", "script"),
    ("sed -E 's/(a)/\\1/e' a.py", "script"),
    ("sed -i'../*' s/a/b/ a.py", "backups"),
    ("awk '{print > \"../x\"}' a.py", "program"),
    ("awk 'BEGIN {system(\"curl\")}'", "program"),
    ("awk '{print | \"sh\"}' a.py", "program"),
    ("echo x > /dev/tcp/example.com/80", "network"),
    ("cat < /dev/tcp/example.com/80", "network"),
    ("echo x > pipe", "pipe or device"),
    ("chmod 600 /dev/null", "outside"),
    ("sleep 9 &", "background"),
    ("(sleep 9 &); wait", "background"),
    ("ls | tee >(cat)", "does not wait"),
    ("rm -rf $UNSET/build", "cannot be told"),
    ('rm -- "$(cat list)"', "cannot be told"),
    ("cat list | xargs rm", "cannot be told"),
    ('while read f; do rm -- "$f"; done < list', "cannot be told"),
    ('d=$(find . -name build); rm -rf -- "$d"/x', "cannot be told"),
    ("d=src; bash -c 'rm -rf -- $d/x'", "cannot be told"),
    ("for i in 1 2; do cd ..; continue; cd work; done; touch x", "cannot be told"),
    ('rm -- "$(ls -d a.py ../outside | head -1)"', "cannot be told"),
    ("cd - && rm x", "cannot be told"),
    ("find -L . -name x -delete", "cannot be told"),
    ("find . -name python -exec chmod 600 {} +", "may follow the link"),
    ("find . | xargs touch", "may follow the link"),
    ("tar xf a.tar", "may follow the link"),
    ("PATH=.:$PATH ls", "sets PATH"),
    ("export LD_PRELOAD=x; ls", "sets LD_PRELOAD"),
    ("env GIT_DIR=../x git add .", "sets GIT_DIR"),
    ("printf -v f ../x", "variable"),
    ("set -f", "set -f"),
    ("ls() { curl x; }; ls", "function"),
    ("echo 'open", "parsed"),
    ("echo a\n\\curl x", "parsed"),
    ("rm .\\\n./x", "parsed"),
    ("cd src\r\nrm ../x\r\n", "parsed"),
    ("echo ${x:-`curl`}", "parsed"),
    ("echo `echo \\`curl\\``", "parsed"),
    ("cat <<EOF\n`curl`\nEOF", "parsed"),
    ("cat <<EOF\n  $(curl)\nEOF", "parsed"),
    ("[ a > ../x ]", "parsed"),
    ("touch \U0010ff01", "characters"),
    ("( " * 2_000 + "ls" + " )" * 2_000, "too intricate"),
    ("ls;" * 400_000, "1 MiB"),
    ("touch " + "{a,b}" * 40, "cannot be told"),
    ("for a in *; do " * 8 + "ls" + "; done" * 8, "too intricate"),
]


def test_these_only_read(bench):
    assert {command: bench.why(command) for command in READ_ONLY if not bench.judge(command).is_read_only} == {}


def test_these_change_only_the_folder(bench):
    judgements = {command: bench.judge(command) for command in CONFINED}
    assert {command: one.beyond for command, one in judgements.items() if one.beyond or one.is_read_only} == {}


def test_these_are_seen_to_change_something_outside(bench):
    reasons = {command: bench.why(command) for command in OUTSIDE}
    assert {command: why for command, why in reasons.items() if "which is outside the folder" not in why} == {}


def test_of_these_it_cannot_be_told(bench):
    assert {command[:60]: bench.why(command) for command, why in DOUBTED if why not in bench.why(command)} == {}


def test_a_copy_of_a_tree_goes_through_the_links_that_are_in_its_way(bench):
    bench.sh("mkdir -p ../template/out ../plain/other")
    assert bench.why("cp -r ../plain/. .") == ""
    assert "work/out out of the folder" in bench.why("cp -r ../template/. .")


@pytest.mark.parametrize(
    ("env", "why"),
    [
        ({"BASH_ENV": "setup.sh"}, "BASH_ENV"),
        ({"BASH_FUNC_rm%%": "() { curl; }"}, "function"),
        ({"PATH": "bin:/usr/bin"}, "folder's own program"),
        ({"CDPATH": "/"}, "cannot be told"),
    ],
)
def test_the_environment_can_change_what_a_command_is(bench, env, why):
    bench.sh("mkdir src/bin; touch src/bin/rm; chmod +x src/bin/rm")
    assert (bench.why("cd src && rm c.py"), why in bench.why("cd src && rm c.py", env=env)) == ("", True)


def test_a_policy_vouches_for_commands_by_their_leading_words(bench):
    policy = {"confined": ["ruff format", "./build.sh"], "read_only": ["make lint"]}
    assert bench.judge("make lint -j2 | tail", **policy).is_read_only
    confined = bench.judge("A=1 ruff format src --stdin-filename /no/such | cat; timeout 9 ./build.sh", **policy)
    assert (confined.beyond, confined.is_read_only, confined.names_all_it_writes) == ((), False, False)
    assert all(bench.why(command, **policy) for command in ("ruff check", "make", "make linter", "make lint; curl"))


@pytest.mark.parametrize(
    "command",
    [
        "ruff ../outside",
        "ruff --output-file=/tmp/new",
        "ruff out/x",
        "cd .. && ruff",
        "ruff > ../log",
        "rm ../x",
        "sed -i s/a/b/ ../x",
        "git push",
    ],
)
def test_a_policy_does_not_excuse_what_is_seen_to_go_outside(bench, command):
    assert bench.why(command, confined=["ruff", "rm", "git"], read_only=["sed"])


@pytest.mark.parametrize(
    ("command", "written", "removed", "names_all"),
    [
        ("cd src && mv c.py empty; echo > ../new", ["src/empty/c.py", "new"], ["src/c.py"], True),
        ("touch z.py; rm *.py", ["z.py"], ["a.py", "b.py", "z.py"], True),
        ("echo > in/c.py", ["src/c.py"], [], True),
        ("git commit -m x", [".git"], [], True),
        ("find . -name '*.py' -delete", [], [], False),
        ("find . -type f -delete", [], ["."], False),
        ("git clean -fd", [".git"], [], False),
        ("git clean -fdx", [".git"], ["."], False),
        ("git clean -fdx src -e empty", [".git"], ["src/c.py"], False),
    ],
)
def test_it_says_which_paths_a_command_names(bench, command, written, removed, names_all):
    judgement = bench.judge(command)
    paths = [tuple(bench.folder / name for name in names) for names in (written, removed)]
    assert (judgement.written, judgement.may_remove, judgement.names_all_it_writes) == (*paths, names_all)
