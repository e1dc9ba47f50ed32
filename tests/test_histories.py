"""Any history of runs, kills, changes, losses and users' files, on a disk and an object store."""

import os
import shutil
import tempfile
import uuid
from contextlib import suppress
from functools import cache
from pathlib import Path
from unittest import mock

import fsspec
import numpy as np
import pytest
import zarr
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

import wsiproc
from tests.builders import Stop, all_maps, edit_in_place, write_tiff
from wsiproc.core.folder import DiskFolder, RemoteFolder
from wsiproc.synthetic import draw_section

OPTIONS = [{}, {"seed": 1}, {"outputs": "classes"}, {"ngff": "0.5"}]
PLACES = ["notes.txt", "0/notes.txt", "labels/classes/mine/0", "../notes.txt", "../case1.zarr/0/0"]
slides, options = st.integers(0, 1), st.integers(0, len(OPTIONS) - 1)


@cache
def slide_bytes(slide):
    with tempfile.TemporaryDirectory() as folder:
        return write_tiff(Path(folder, "a"), draw_section(1100, 300, seed=slide).rgb).read_bytes()


@cache
def clean(slide, option):
    """The fingerprint and the maps of an undisturbed run."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "a").write_bytes(slide_bytes(slide))
        result = wsiproc.run(f"{folder}/a", f"{folder}/a.zarr", **OPTIONS[option])
        return result.header.settings, result.summary, all_maps(result)


class History(RuleBasedStateMachine):
    @initialize(remote=st.booleans())
    def start(self, remote):
        self.folder = Path(tempfile.mkdtemp())
        self.slide, self.version = self.folder / "slide.tif", 0
        self.slide.write_bytes(slide_bytes(0))
        self.url = f"memory://{uuid.uuid4().hex}" if remote else str(self.folder / "out")
        self.store = f"{self.url}/case[1].zarr"
        self.files = fsspec.filesystem("memory") if remote else fsspec.filesystem("file")
        self.theirs, self.is_damaged, self.made = {}, False, None

    def teardown(self):
        if hasattr(self, "folder"):
            shutil.rmtree(self.folder)
            for path in self.files.find(self.url):
                self.files.rm_file(path)

    def go(self, option, overwrite, **more):
        more |= {"overwrite": overwrite, "block_size": 1, "workers": 1}
        return wsiproc.run(self.slide, self.store, **OPTIONS[option], **more)

    @rule(option=options, overwrite=st.booleans())
    def run(self, option, overwrite):
        """It is refused for a reason, or ends with exactly what was asked for."""
        try:
            result = self.go(option, overwrite)
        except wsiproc.OutputError as error:
            is_blocked = "someone added" in str(error) and any(self.store in p for p in self.theirs)
            is_other = "pass --overwrite" in str(error) and self.made != (self.version, option)
            assert is_blocked or (is_other and not overwrite), error
        else:
            assert all_maps(result) == clean(self.version, option)[2]
            assert wsiproc.check(self.store)[0].status == "whole"
            assert zarr.open_group(self.store, mode="r")["labels/classes/0"].shape == (1, 300, 1100)
            self.is_damaged, self.made = False, (self.version, option)

    @rule(option=options, overwrite=st.booleans(), writes=st.integers(0, 110))
    def kill(self, option, overwrite, writes):
        """The process does nothing more after so many of its writes, removals and renames."""
        steps = iter(range(writes))

        def mortal(call):
            def step(*arguments, **keywords):
                if next(steps, None) is None:
                    raise Stop
                return call(*arguments, **keywords)

            return step

        kind = RemoteFolder if "://" in self.url else DiskFolder
        with (
            mock.patch.multiple(kind, write=mortal(kind.write), remove=mortal(kind.remove)),
            mock.patch("os.replace", mortal(os.replace)),
            suppress(Stop, wsiproc.OutputError),
        ):
            self.made = None
            self.go(option, overwrite)

    @rule(version=slides)
    def change_the_slide(self, version):
        edit_in_place(self.slide, 0, slide_bytes(version))
        self.version = version

    @rule(option=options, overwrite=st.booleans())
    def change_the_slide_during_a_run(self, option, overwrite):
        other = 1 - self.version
        with suppress(wsiproc.SlideError, wsiproc.OutputError):
            self.made = None
            self.go(option, overwrite, progress=lambda *_: self.change_the_slide(other))

    @rule(choice=st.integers(0, 999), content=st.sampled_from([None, b"", bytes(99)]))
    def lose_a_file(self, choice, content):
        """Any, also of an unfinished store or of a replacement; but not the root's own."""
        kept = {self.files._strip_protocol(path) for path in self.theirs}
        inner = [p for p in self.files.find(self.url) if not Path(p).parent.name.endswith(".zarr")]
        if paths := sorted(set(inner) - kept):
            path, self.is_damaged = paths[choice % len(paths)], True
            self.files.rm_file(path) if content is None else self.files.pipe_file(path, content)

    @rule(place=st.sampled_from(PLACES))
    def add_a_users_file(self, place):
        if self.files.exists(f"{self.store}/.zattrs") or place.startswith(".."):
            path = f"{self.url}/{place[3:]}" if place.startswith("..") else f"{self.store}/{place}"
            self.files.makedirs(path.rpartition("/")[0], exist_ok=True)
            self.theirs[path] = uuid.uuid4().bytes
            self.files.pipe_file(path, self.theirs[path])

    @rule()
    def move_the_users_files_out(self):
        for path in [path for path in self.theirs if self.store in path]:
            del self.theirs[path]
            self.files.rm_file(path)

    @invariant()
    def nothing_foreign_is_gone(self):
        assert {path: self.files.cat_file(path) for path in self.theirs} == self.theirs

    @invariant()
    def whatever_opens_equals_a_clean_run(self):
        try:
            result = wsiproc.open_result(self.store)
        except wsiproc.FormatError:
            assert self.made is None
            return
        runs = (clean(*both) for both in np.ndindex(2, len(OPTIONS)))
        (expected,) = (run[1:] for run in runs if run[0] == result.header.settings)
        try:
            assert (result.summary, all_maps(result)) == expected
        except wsiproc.FormatError:
            assert self.is_damaged and not wsiproc.check(self.store)[0].ok


TestHistories = pytest.mark.xdist_group("histories")(History.TestCase)
TestHistories.settings = settings(max_examples=40, stateful_step_count=20)
