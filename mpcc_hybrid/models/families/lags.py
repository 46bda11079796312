"""The state of a lagged model: a shift register of past outputs and inputs."""

from collections.abc import Callable
from dataclasses import dataclass

import casadi as ca

from mpcc_hybrid.models.family import Sample, past_inputs


@dataclass(frozen=True)
class Lags:
    """y[k+1] = f(y[k], ..., y[k-output_lags+1], u[k-delay], ..., u[k-delay-input_lags+1]).

    With feedthrough every output comes one sample sooner: y[k] = f(y[k-1], ..., u[k-delay], ...).
    """

    output_lags: int
    input_lags: int
    delay: int = 0
    feedthrough: bool = False

    def layout(self, inputs: int, outputs: int) -> tuple[Sample, ...]:
        """The state: outputs, newest first, and then inputs from u[k-1] back."""
        return (*self._past_outputs(outputs), *past_inputs(inputs, self.delay + self.input_lags - 1))

    def regressors(self, inputs: int, outputs: int) -> tuple[Sample, ...]:
        """The arguments of f."""
        lags = range(self.delay, self.delay + self.input_lags)
        return (*self._past_outputs(outputs), *(Sample("u", j, lag) for lag in lags for j in range(inputs)))

    def step(self, x: ca.SX, u: ca.SX, outputs: int, f: Callable[[ca.SX], ca.SX]) -> tuple[ca.SX, ca.SX]:
        """The next state and the present output, given f as a function of the column of regressors."""
        inputs = u.numel()
        layout = self.layout(inputs, outputs)
        known = {sample: x[i] for i, sample in enumerate(layout)} | {Sample("u", j, 0): u[j] for j in range(inputs)}
        newest = f(ca.vertcat(*(known[sample] for sample in self.regressors(inputs, outputs))))
        known |= {Sample("y", i, self.feedthrough - 1): newest[i] for i in range(outputs)}
        following = ca.vertcat(*(known[sample._replace(lag=sample.lag - 1)] for sample in layout))
        return following, newest if self.feedthrough else x[:outputs]

    def _past_outputs(self, outputs: int) -> list[Sample]:
        return [Sample("y", i, lag + self.feedthrough) for lag in range(self.output_lags) for i in range(outputs)]
