# Any function task(cfg, trial), or a tftexp.Task. `task=path/to/file.py:name` selects this and fills it in.
function: ???
