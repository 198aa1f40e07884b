"""Finding the files of a plugin."""

import gc
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

from hermes_actors._platform.code_files import code_files


def test_several_threads_can_look_at_once(tmp_path):
    def let_another_thread_in(phase, info):
        time.sleep(0.001)

    (entry := tmp_path / "tools.py").write_text("import helper\n" + "x = [[[[1, 2]]]]\n" * 500)
    (helper := tmp_path / "helper.py").touch()
    filters = list(warnings.filters)
    gc.callbacks.append(let_another_thread_in)
    try:
        with ThreadPoolExecutor(4) as threads:
            found = list(threads.map(code_files, [entry] * 8))
    finally:
        gc.callbacks.remove(let_another_thread_in)
    assert [files.keys() for files in found] == [{entry, helper}] * 8
    assert warnings.filters == filters
