from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.autograd import forward_ad

import sigcli
from sigcli.signatures import pieces
from sigcli.signatures.stream import stream
from sigcli.signatures.words import all_words, shuffle

SHAPES = [(1, 4), (2, 1), (2, 5), (3, 4), (6, 3)]
TRANSFORMS = [sigcli.signature, sigcli.logsignature]

# The stand-in for a GPU has neither autocast nor forward-mode derivatives.
on_real_devices = pytest.mark.parametrize(
    "device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu(real=True))]
)


def random_path(seed, batch, points, channels):
    generator = torch.Generator().manual_seed(seed)
    return torch.randn(batch, points, channels, generator=generator, dtype=torch.float64) / 2


paths = st.builds(
    random_path, st.integers(0, 999), st.integers(1, 40), st.integers(3, 9), st.integers(1, 3)
)


def coefficients(path, depth):
    values = sigcli.signature(path, depth)
    return {(): 1.0} | dict(zip(all_words(path.shape[2], depth), values.T, strict=True))


def test_a_corner(device):
    path = torch.tensor([[[0.0, 0], [1, 0], [1, 1]]], device=device)
    assert sigcli.signature(path, 2).tolist() == [[1, 1, 0.5, 1, 0, 0.5]]
    assert sigcli.logsignature(path, 2).tolist() == [[1, 1, 0.5]]


@pytest.mark.parametrize(("channels", "depth"), SHAPES)
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-11), (torch.float32, 1e-4)])
def test_streams_agree_with_pysiglib(device, channels, depth, dtype, tolerance):
    pysiglib = pytest.importorskip("pysiglib")
    path = random_path(0, 37, 6, channels)
    pysiglib.prepare_log_sig(channels, depth, method=1)
    oracles = pysiglib.sig, lambda *arguments: pysiglib.log_sig(*arguments, method=1)
    for transform, oracle in zip(TRANSFORMS, oracles, strict=True):
        expected = torch.stack([oracle(path[:, :end].clone(), depth) for end in range(2, 7)], 1)
        for whole, wanted in ((True, expected), (False, expected[:, -1])):
            found = transform(path.to(device, dtype), depth, stream=whole)
            assert found.dtype == dtype
            torch.testing.assert_close(found.cpu().double(), wanted, rtol=0, atol=tolerance)


@given(paths)
def test_chens_identity(path):
    whole, first, second = (coefficients(part, 4) for part in (path, path[:, :2], path[:, 1:]))
    for word in list(whole)[1:]:
        joined = sum(first[word[:cut]] * second[word[cut:]] for cut in range(len(word) + 1))
        torch.testing.assert_close(whole[word], joined)


@given(paths, st.data())
def test_the_shuffle_identity(path, data):
    terms = coefficients(path, 5)
    u, v = (data.draw(st.sampled_from(all_words(path.shape[2], depth))) for depth in (2, 3))
    shuffled = sum(count * terms[word] for word, count in shuffle(u, v).items())
    torch.testing.assert_close(terms[u] * terms[v], shuffled)


@given(paths)
def test_reversal_negates_the_logarithm(path):
    torch.testing.assert_close(sigcli.logsignature(path.flip(1), 4), -sigcli.logsignature(path, 4))


@given(paths, st.floats(0, 1))
def test_reparametrisation_changes_nothing(path, fraction):
    between = torch.lerp(path[:, :1], path[:, 1:2], fraction)
    slower = torch.cat([path[:, :1], between, path[:, 1:], path[:, -1:]], dim=1)
    torch.testing.assert_close(sigcli.signature(slower, 4), sigcli.signature(path, 4))


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("whole", [False, True])
@pytest.mark.parametrize("half_life", [None, 0.7])
def test_gradients(device, transform, whole, half_life):
    def function(path, basepoint, initial):
        return transform(path, 3, whole, basepoint=basepoint, initial=initial, half_life=half_life)

    given = random_path(1, 2, 9, 2), random_path(2, 2, 1, 2)[:, 0], random_path(3, 2, 1, 14)[:, 0]
    assert torch.autograd.gradcheck(function, [x.to(device).requires_grad_() for x in given])


@pytest.mark.parametrize("transform", TRANSFORMS)
@on_real_devices
def test_second_derivatives_and_batches_of_gradients(device, transform):
    path = random_path(1, 1, 3, 2).to(device).requires_grad_()
    function = partial(transform, depth=3, half_life=2)
    assert torch.autograd.gradcheck(function, path, check_batched_grad=True, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(function, path, check_fwd_over_rev=True)
    expected = torch.autograd.functional.jacobian(function, path)
    torch.testing.assert_close(torch.func.jacrev(function)(path), expected)


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("half_life", [None, 3])
def test_a_path_can_be_continued_point_by_point(device, transform, half_life):
    path = random_path(0, 5, 7, 3).to(device)
    expected = transform(path, 3, True, half_life=half_life)
    for cut, end in ((3, 7), (3, 4)):
        earlier = sigcli.signature(path[:, :cut], 3, half_life=half_life)
        options = {"basepoint": path[:, cut - 1], "initial": earlier, "half_life": half_life}
        found = transform(path[:, cut:end], 3, True, **options)
        torch.testing.assert_close(found, expected[:, cut - 1 : end - 1])


@pytest.mark.parametrize("whole", [False, True])
def test_basepoint_and_initial_are_signatorys(whole):
    signatory = pytest.importorskip("signatory")
    path, initial = random_path(0, 5, 4, 2), random_path(1, 5, 1, 14)[:, 0]
    for basepoint in (True, path[:, 2] + 1):
        options = {"stream": whole, "basepoint": basepoint}
        expected = signatory.signature(path, 3, initial=initial, **options)
        torch.testing.assert_close(sigcli.signature(path, 3, initial=initial, **options), expected)
        expected = signatory.logsignature(path, 3, **options)
        torch.testing.assert_close(sigcli.logsignature(path, 3, **options), expected)


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("whole", [False, True])
@pytest.mark.parametrize("half_life", [None, 900])
def test_a_long_path_alone_is_as_in_a_large_batch(device, transform, whole, half_life):
    def results(copies):
        batch = (path.expand(copies, -1, -1, -1) / 50).flatten(0, 1)
        values = transform(batch, 3, whole, initial=initial.repeat(copies, 1), half_life=half_life)
        return values[:2], torch.autograd.grad(values[:2].sin().sum(), (path, initial))

    path = random_path(0, 2, pieces.MIN_STEPS + 8, 2).cumsum(1).to(device).requires_grad_()
    initial = random_path(1, 2, 1, 14)[:, 0].to(device).requires_grad_()
    many = pieces.MAX_GPU_PATHS if device == "cuda" else 8
    torch.testing.assert_close(results(1), results(many))


@pytest.mark.filterwarnings("error")
def test_arrays_with_any_strides():
    array = random_path(0, 20, 12, 3).numpy()
    records = np.zeros(array.shape, [("flag", "i1"), ("value", "f8")])
    records["value"] = array
    views = [array[::-1, ::-2, ::-1], array[::2, ::3], np.asfortranarray(array), records["value"]]
    views += np.broadcast_to(array[:1], array.shape), array.astype(">f8"), array[:1][::-1]
    views.append(records["value"][:1, :, :1])
    for view in views:
        expected = sigcli.signature(torch.tensor(view.tolist(), dtype=torch.float64), 3)
        torch.testing.assert_close(sigcli.signature(view, 3), expected)


@pytest.mark.parametrize("batch", [1040, 1041])
def test_a_stream_too_large_for_the_cache(batch):
    path = random_path(0, batch, 111, 3)
    expected = torch.cat([sigcli.signature(half, 3, True) for half in path.chunk(2)])
    assert torch.equal(sigcli.signature(path, 3, True), expected)


def test_an_empty_batch(device):
    path = torch.zeros(0, 9, 2, device=device, requires_grad=True)
    values = sigcli.signature(path, 2, True)
    assert values.shape == (0, 8, 6)
    assert torch.autograd.grad(values.sum(), path)[0].shape == path.shape


def test_chosen_words_and_times_are_those_of_the_whole_stream(device):
    path = random_path(2, 700, 10, 2).permute(1, 2, 0).to(device)
    words, wanted = all_words(2, 3), ((1, 0, 0), (0,))
    expected = stream(path, words)[::3, [words.index(word) for word in wanted]]
    torch.testing.assert_close(stream(path, wanted, every=3), expected)
    assert stream(path, (), every=3).shape == (4, 0, 700)


@pytest.mark.parametrize("transform", TRANSFORMS)
@on_real_devices
def test_forward_mode_tangents_are_the_directional_derivative(device, transform):
    path, direction = (random_path(seed, 2, 5, 2).to(device) for seed in (0, 1))
    ahead, behind = (transform(path + step * direction, 3) for step in (1e-6, -1e-6))
    with forward_ad.dual_level():
        dual = forward_ad.unpack_dual(transform(forward_ad.make_dual(path, direction), 3))
    _, tangent = torch.func.jvp(lambda x: transform(x, 3), (path,), (direction,))
    for found in (dual.tangent, tangent):
        torch.testing.assert_close(found, (ahead - behind) / 2e-6)


@pytest.mark.parametrize("transform", TRANSFORMS)
@on_real_devices
def test_autocast_changes_nothing(device, transform):
    def results():
        path = random_path(0, 3, 9, 2).to(device, torch.float32).requires_grad_()
        values = transform(path, 3)
        mapped = torch.vmap(lambda x: transform(x, 3))(path[None])
        return values, mapped, torch.autograd.grad(values.sum(), path)

    with torch.autocast(device, torch.bfloat16):
        found = results()
    torch.testing.assert_close(found, results(), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("path", "depth", "message"),
    [
        (torch.zeros(4, 2), 2, "must be \\(batch, time, channel\\)"),
        (torch.zeros(4, 1, 2), 2, "at least two times"),
        (torch.zeros(4, 3, 2, dtype=torch.int64), 2, "float32 or float64"),
        ("path", 2, "must be a tensor or an array of numbers"),
        (torch.zeros(4, 3, 2), 0, "depth=0"),
        (torch.zeros(4, 3, 2), 2.0, "depth=2.0: must be an integer"),
        (torch.zeros(4, 3, 10), 10**9, "must be in \\[1, 5\\] for 10 channels"),
    ],
)
def test_bad_input(path, depth, message):
    with pytest.raises(sigcli.InputError, match=message):
        sigcli.signature(path, depth)


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"half_life": 0}, "half_life=0.0: must be a positive number of steps"),
        ({"half_life": float("nan")}, "half_life=nan"),
        ({"half_life": [1, 2]}, "half_life=\\[1, 2\\]"),
        ({"half_life": torch.ones((), requires_grad=True)}, "half_life=tensor"),
        ({"basepoint": torch.zeros(2)}, "basepoint has shape \\(2,\\).*here \\(4, 2\\)"),
        ({"initial": torch.zeros(4, 3)}, "a signature of depth 2, here \\(4, 6\\)"),
    ],
)
def test_bad_options(transform, options, message):
    with pytest.raises(sigcli.InputError, match=message):
        transform(torch.zeros(4, 3, 2), 2, **options)
