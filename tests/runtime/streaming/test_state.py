"""casr-video in the loop: what it remembers, and what it must forget."""

import threading

import cv2
import numpy as np
import pytest

import edgesr
from edgesr.evaluation.metrics import psnr_db
from edgesr.evaluation.samples import sample_photos
from edgesr.export.locate import locate
from edgesr.runtime.inference import flow
from edgesr.runtime.inference.restorer import Restorer
from edgesr.runtime.media.frames import Frame, Source
from edgesr.runtime.media.pictures import Picture
from edgesr.runtime.streaming.loop import run_loop
from edgesr.runtime.streaming.restoring import preparing, restore_picture, restoring
from tests.runtime.support import Collect

PHOTO = cv2.imread(str(sample_photos(["astronaut.png"])[0]))


def view(left, width=256):
    return PHOTO[60:252, left : left + width].copy()


def small(truth):
    return cv2.resize(truth, None, fx=0.25, fy=0.25, interpolation=cv2.INTER_AREA)


def pan(count):
    return [Frame(small(view(2 * number)), str(number), 0) for number in range(count)]


class Playing(Source):
    def __init__(self, frames, live=False):
        self._frames, self.live = iter(frames), live

    def read(self):
        return next(self._frames, None)


def looped(restorer, frames, live=False):
    sink = Collect()
    run_loop(Playing(frames, live), restoring(restorer), sink, prepare=preparing(restorer))
    return [frame.data for frame in sink.frames]


def in_turn(restorer, *shots):
    """Each shot through a new stream of the API, which does nothing ahead."""
    streams = [(restorer.stream(), shot) for shot in shots]
    return [restore(frame.data) for restore, shot in streams for frame in shot]


def assert_same(ours, expected):
    for one, other in zip(ours, expected, strict=True):
        assert np.abs(one.astype(int) - other).max() <= 1


@pytest.fixture(scope="module")
def model():
    with edgesr.load("casr-video", "cpu", 1) as restorer:
        yield restorer


@pytest.mark.parametrize("live", [False, True])
def test_the_flow_is_found_once_and_not_on_the_models_thread(model, monkeypatch, live):
    frames, estimate, run, flows, inferences = (
        pan(5),
        flow.estimate_flow,
        model._backend.run,
        [],
        [],
    )
    expected = in_turn(model, frames)
    assert psnr_db(expected[-1], view(8)) > psnr_db(model.restore(frames[-1].data), view(8)) + 0.2

    def finding(previous, *rest):
        flows.extend([threading.get_ident()] * (previous is not None))
        return estimate(previous, *rest)

    def running(*arguments, **named):
        inferences.append(threading.get_ident())
        return run(*arguments, **named)

    monkeypatch.setattr(flow, "estimate_flow", finding)
    monkeypatch.setattr(model._backend, "run", running)
    assert_same(looped(model, frames, live), expected)
    assert len(flows) == 4 and set(flows).isdisjoint(inferences)


def test_a_flow_from_a_frame_that_was_then_dropped_is_not_used(model):
    frames, work = pan(6), restoring(model)
    prepared = list(map(preparing(model), frames))
    del frames[2:4], prepared[2:4]
    assert_same([work(frame).data for frame in prepared], in_turn(model, frames))


def test_a_thing_that_left_during_dropped_frames_leaves_no_ghost(model):
    truths, place = [view(number) for number in range(7)], np.s_[64:128, 24:88]
    for truth in truths[:-1]:
        truth[place] = (np.indices((64, 64)).sum(0) // 8 % 2 * 255)[..., None]
    shown = looped(model, [Frame(small(truth), "", 0) for truth in truths])[-1]
    alone, truth = model.restore(small(truths[-1])), truths[-1][place]
    assert psnr_db(shown[place], truth) > psnr_db(alone[place], truth) - 0.5


def test_a_reconnect_and_a_change_of_size_each_start_anew(model):
    frames = pan(9)
    again = [frame._replace(shot=1) for frame in frames[3:6]]
    narrow = [frame._replace(shot=1, data=frame.data[:, :48]) for frame in frames[6:]]
    shots = frames[:3], again, narrow, again
    assert_same(looped(model, [frame for shot in shots for frame in shot]), in_turn(model, *shots))


def test_the_frame_after_a_nan_starts_anew(model, monkeypatch):
    frames, compute, calls = pan(6), model._backend._compute, iter(range(6))
    expected = in_turn(model, frames[:2], frames[3:])

    def failing(feed):
        return compute({**feed, "picture": feed["picture"] * (np.nan if next(calls) == 2 else 1)})

    monkeypatch.setattr(model._backend, "_compute", failing)
    assert_same(looped(model, frames), expected)


def test_photos_and_uploads_share_nothing_with_each_other_or_a_stream(model):
    frames, work = pan(4), restoring(model)
    photos = [frame._replace(picture=Picture(frame.data)) for frame in frames]
    alone = [model.restore(frame.data) for frame in frames]
    assert_same(looped(model, photos), alone)
    turns = [
        (work(photo._replace(picture=None)).data, restore_picture(model, photo.picture))
        for photo in photos
    ]
    assert_same([live for live, _ in turns], in_turn(model, frames))
    assert_same([upload for _, upload in turns], alone)


@pytest.mark.parametrize("speed", [2, 24])
def test_tiles_are_as_good_as_the_whole_at_every_column(model, speed):
    truths = [view(speed * number, 384) for number in range(5)]
    frames = [Frame(small(truth), "", 0) for truth in truths]
    with Restorer(locate("casr-video", (64, 48)), "cpu", 1) as tiled:
        results = looped(tiled, frames)[-1], looped(model, frames)[-1]
    for left in range(0, 384, 32):
        strip = np.s_[:, left : left + 32]
        ours, whole = (psnr_db(result[strip], truths[-1][strip]) for result in results)
        assert ours > whole - 0.3, left


def test_what_moves_into_a_tile_from_its_neighbour_is_new_to_it():
    whole = np.ones((3, 40, 100), np.float32) * np.float32([20, -3, 1])[:, None, None]
    expected = np.zeros((30, 50))
    expected[3:, :30] = 1
    assert np.array_equal(flow.flow_of_tile(whole, slice(10, 40), slice(16, 66))[2], expected)
