"""The paper's forms: linear complementarity models, the QP layer and their conditions."""
