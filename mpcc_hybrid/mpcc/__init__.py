"""Problems with complementarity constraints: reformulations, back ends and certificates."""
