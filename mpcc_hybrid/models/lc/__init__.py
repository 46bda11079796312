"""Linear complementarity models, the QP layer and their conditions.

"The paper" and the equation numbers refer to Fabiani, Stellato, Masti and Goulart (arXiv 2404.01814).
"""
