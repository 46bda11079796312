/* Steps of an exported controller on numbers that are wild or not finite. Each must give an input within its bounds. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "tank.h"

enum { MOST = TANK_OUTPUTS + TANK_INPUTS + TANK_DISTURBANCES + TANK_STATES };

static unsigned long seed = 1;

static int below(int count)
{
    seed = (seed * 1103515245UL + 12345UL) % 2147483648UL;
    return (int)(seed >> 8) % count;
}

static const double *draw(double *values, double usual)
{
    const double wild[] = {NAN, INFINITY, -INFINITY, 1e300, -1e150, 1e20, 1e9, 5e-324, 0.0, -7.0};
    for (int k = 0; k < MOST; k++) {
        values[k] = below(25) ? usual * (0.7 + 0.006 * below(100)) : wild[below(10)];
    }
    return values;
}

int main(void)
{
    const char *names[] = {"u_min", "u_max", "y_max", "move_limit", "move_weight", "output_weight", "excess_weight"};
    const double usual[] = {1.0, 3.0, 12.0, 0.5, 0.1, 0.2, 5.0};
    tank_controller *c = malloc(sizeof *c);
    double y[MOST], reference[MOST], other[MOST], u[TANK_INPUTS], low[TANK_INPUTS], high[TANK_INPUTS];
    int normal = 0, wrong = 0;
    for (int k = 0; k < 600; k++) {
        const int setting = below(7);
        int status;
        if (k % 30 == 0) {
            tank_init(c, below(2) ? draw(other, 2.0) : NULL);
            tank_set(c, "max_iterations", usual + 2, 1);
        }
        tank_set(c, names[setting], draw(other, usual[setting]), 1);
        if (below(5) == 0) {
            tank_set(c, "applied", draw(other, 2.0), TANK_INPUTS);
        }
        if (below(40) == 0) {
            tank_set(c, "state", draw(other, 1.0), TANK_STATES);
        }
        status = tank_step(c, draw(y, 10.0), draw(reference, 10.0), draw(other, 2.0), u);
        normal += status == TANK_SUCCESS;
        tank_get(c, "u_min", low, TANK_INPUTS);
        tank_get(c, "u_max", high, TANK_INPUTS);
        for (int j = 0; j < TANK_INPUTS; j++) {
            if (!(isfinite(u[j]) && low[j] - 1e-9 * fabs(low[j]) <= u[j] && u[j] <= high[j] + 1e-9 * fabs(high[j]))) {
                printf("Step %d (%s): %g is not within %g and %g.\n", k, tank_message(status), u[j], low[j], high[j]);
                wrong = 1;
            }
        }
    }
    free(c);
    return wrong || normal < 40;
}
