"""A heat pump, from two weeks' log under a thermostat to a controller that knows the tariff and the forecast."""

import numpy as np

import mpcc_hybrid as mh

DAY, NAMES = 96, {"input_names": ["pump", "outside"], "output_names": ["room"]}

# The real house, which the controller never sees: room air and building mass, each quarter of an hour.
house = mh.LinearModel([[0.854, 0.137], [0.023, 0.975]], [[0.81, 0.009], [0.01, 0.002]], [[1, 0]], dt=900, **NAMES)
rng, hours = np.random.default_rng(0), np.arange(17 * DAY) / 4
outside = 3 + 4 * np.sin(2 * np.pi * (hours - 9) / 24) + 3 * np.sin(hours / 20)
lowest = np.where((hours % 24 >= 7) & (hours % 24 < 22), 20.5, 17.0)
tariff = np.select([hours % 24 < 6, (hours % 24 >= 16) & (hours % 24 < 21)], [0.10, 0.45], 0.22)
price = 2.3 * 0.25 * tariff  # of a quarter of an hour at 2.3 kW

x, on, rows = np.array([19.0, 18.0]), 0.0, []
for k in range(16 * DAY):
    room, wanted = round(x[0] + 0.05 * rng.normal(), 1), lowest[k : k + 8].max()
    on = 1.0 if room < wanted + 0.3 else 0.0 if room > wanted + 1.3 else on
    rows.append([on, outside[k], room, *x])
    x = house.simulate([[on, outside[k]]], x0=x).final_state
rows, now = np.array(rows), 14 * DAY
log = mh.Dataset(rows[:now, :2], rows[:now, 2], dt=900, **NAMES)

model = mh.fit(log, mh.Linear(2), effort=0.3).model
shared = {"disturbances": ["outside"], "price": 0, "excess_weight": 2}  # 2 for a degree too cold, for one sample
problems = {
    "modulating": mh.OCP(model, DAY, u_bounds=(0, 1), **shared),
    "on/off for at least an hour": mh.OCP(model, DAY, on_off="pump", min_on=4, min_off=4, **shared),
}


def report(name, pump, room):
    cold = np.maximum(lowest[now:][: len(room)] - room, 0).sum() / 4
    print(f"{name}: two days cost {price[now:][: len(pump)] @ pump:.2f}, and are {cold:.2f} Kh too cold")


report("thermostat", rows[now:, 0], rows[now:, 3])
for name, ocp in problems.items():
    ahead = {"disturbance": outside[now:], "price": price[now:], "y_bounds": (lowest[now:], 24)}
    run = mh.closed_loop(mh.MPC(ocp, history=log), house, x0=rows[now, 3:], steps=2 * DAY, noise=0.05, **ahead)
    report(name, run.u[:, 0], run.y[:, 0])
