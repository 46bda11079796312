"""A model for other tools: as a CasADi function, and as C."""

import casadi as ca

from mpcc_hybrid.models.model import Model
from mpcc_hybrid.symbolic.tape import Tape
from mpcc_hybrid.symbolic.to_c import check_prefix, statements, string_literal


def to_casadi(model: Model) -> ca.Function:
    """The model as a CasADi function (x, u) -> (x_next, y), in the user's units.

    `model.state_names` says what x holds.
    """
    if not isinstance(model, Model):
        raise TypeError(f"Only a Model can be written as C or for CasADi, not {type(model).__name__}.")
    return model.graph


def to_c(model: Model, name: str = "model") -> str:
    """C99 source that needs only <math.h>, allocates nothing and keeps no state. It defines

        void <name>_step(const double *x, const double *u, double *x_next, double *y);

    in the user's units, and constants with the sizes, the sample time and the channel names.
    """
    check_prefix(name)
    tape = Tape.of(to_casadi(model))
    names = {"state": model.state_names, "input": model.input_names, "output": model.output_names}
    body = statements(tape, [("x", len(names["state"])), ("u", len(names["input"]))], ["x_next", "y"])
    return "\n".join(
        [
            f"/* A {model.family.name} model, written by mpcc_hybrid. C99. */",
            "#include <math.h>",
            "",
            "#ifdef __cplusplus",
            'extern "C" {',
            "#endif",
            "",
            "enum { " + ", ".join(f"{name.upper()}_{k.upper()}S = {len(v)}" for k, v in names.items()) + " };",
            f"extern const double {name}_dt;",
            *(f"extern const char *const {name}_{kind}_names[];" for kind in names),
            f"const double {name}_dt = {model.dt!r};",
            *(
                f"const char *const {name}_{kind}_names[] = {{{', '.join(map(string_literal, texts))}}};"
                for kind, texts in names.items()
            ),
            "",
            "/* From the state x and the input u: the output y now, and the state one sample later.",
            "   x_next may be x itself. */",
            f"void {name}_step(const double *x, const double *u, double *x_next, double *y)",
            "{",
            *(f"    {line}" for line in ["(void)x;", "(void)u;", *body]),
            "}",
            "",
            "#ifdef __cplusplus",
            "}",
            "#endif",
            "",
        ]
    )
