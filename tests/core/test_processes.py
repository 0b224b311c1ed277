import subprocess

from parity.core import processes


def test_arguments_arrive_as_typed_and_the_working_folder_shadows_no_module(tmp_path):
    (tmp_path / "pkgutil.py").write_text("raise SystemExit(3)")
    done = processes.call("builtins:print", "-c", "it's $HOME", "", cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "-c it's $HOME \n")


def test_a_function_that_raises_ends_its_process_with_a_failure():
    with processes.start("builtins:int", "seven", stderr=subprocess.PIPE, text=True) as child:
        assert "ValueError" in child.stderr.read()
    assert child.returncode == 1
