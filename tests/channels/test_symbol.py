import numpy as np
import pytest
import torch
from scipy import stats

from edgesr.channels.config import SymbolLink
from edgesr.channels.generator import Generator
from edgesr.channels.symbol import to_complex, to_real, transmit


def send(batch, count, packet=1, **link):
    phases = torch.rand(batch, 1, 1, count, generator=torch.Generator().manual_seed(0))
    sent = torch.exp(2j * torch.pi * phases)
    received = transmit(sent, SymbolLink(**link), Generator(1), packet)
    return sent[:, 0, 0].numpy(), received[:, 0, 0].numpy()


@pytest.mark.parametrize("snr_db", [-5, 7, 19])
def test_awgn_has_the_snr_with_half_the_noise_in_each_part(snr_db):
    sent, received = send(1, 200_000, snr_db=snr_db)
    noise = received - sent
    assert -10 * np.log10(np.mean(np.abs(noise) ** 2)) == pytest.approx(snr_db, abs=0.05)
    assert noise.real.var() == pytest.approx(noise.imag.var(), rel=0.02)


def test_slow_rayleigh_has_one_complex_gain_a_picture():
    sent, received = send(4000, 8, snr_db=100, fading="rayleigh-blind")
    gains = received / sent
    assert np.abs(gains - gains[:, :1]).max() < 1e-3
    assert stats.kstest(np.abs(gains[:, 0]) ** 2, "expon").pvalue > 0.001
    assert stats.kstest(np.angle(gains[:, 0]), "uniform", (-np.pi, 2 * np.pi)).pvalue > 0.001


def test_equalising_leaves_an_exponentially_distributed_snr():
    sent, received = send(1000, 1000, snr_db=25, fading="rayleigh")
    snr = 1 / np.mean(np.abs(received - sent) ** 2, axis=1) / 10**2.5
    assert stats.kstest(snr, "expon").statistic < 0.06


def test_whole_packets_are_erased_at_the_rate():
    _, received = send(1, 100_000, packet=10, loss=0.1)
    erased = (received == 0).reshape(-1, 10)
    assert np.array_equal(erased.any(1), erased.all(1))
    assert erased.mean() == pytest.approx(0.1, abs=0.01)


def test_two_channels_make_one_symbol():
    reals = torch.arange(4.0).view(1, 4, 1, 1)
    assert to_complex(reals).flatten().tolist() == [1j, 2 + 3j]
    assert torch.equal(to_real(to_complex(reals)), reals)
