"""Find the friction, the gravity term and the motor gain of a driven pendulum from a log of its angle alone."""

import numpy as np

import mpcc_hybrid as mh

DT = 0.05
TRUTH = {"gravity": 19.6, "friction": 0.8, "gain": 6.0}


def pendulum(x, u, p):
    """The rates of the angle and of its speed, and what is measured. The motor saturates."""
    angle, speed = x
    torque = p.gain * np.clip(u[0], -1, 1)
    return [speed, torque - p.gravity * np.sin(angle) - p.friction * speed], [angle]


def grey_box(parameters):
    return mh.GreyBox(pendulum, ["angle", "speed"], inputs=1, parameters=parameters, continuous=True)


# In place of a real log: the true plant under random steps, with noise on the angle.
rng = np.random.default_rng(0)
voltage = np.repeat(rng.uniform(-1.5, 1.5, 100), 12)
angle = grey_box(TRUTH).model(DT).simulate(voltage, x0=[0.3, 0.0]).y
log = mh.Dataset(voltage, angle + rng.normal(0, 0.01, angle.shape), DT, input_names=["voltage"], output_names=["angle"])
train, test = log.split(0.7)

# Each parameter is a rough guess, with its bounds.
model = mh.fit(train, grey_box({"gravity": (8, 1, 50), "friction": (2, 0, None), "gain": (3, 0, None)})).model

for name, value in model.parameters.items():
    print(f"{name:9} {value:6.3f}   (true: {TRUTH[name]})")
print("On unseen data:", mh.evaluate(model, test))
print("The state after the log:", dict(zip(model.state_names, model.state_from(test).round(3).tolist(), strict=True)))
