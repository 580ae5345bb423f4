"""A step of the Robotics Diffusion Transformer whose outputs are the next step's inputs.

The transformer has the weights and node names of `action_dit`. Before it, an adaptor makes tokens
of the robot's state and the noisy actions. After it, the noisy actions move towards its prediction.
"""

from onnx import TensorProto

from backbench.models.builtin.action_dit import ACTION_WIDTH, ACTIONS, feed_forward, predict_actions
from backbench.models.builtin.graph import Builder
from backbench.models.builtin.timesteps import count_down


def build(
    width: int, depth: int, heads: int = 32, image_tokens: int = 4374, steps: int = 5
) -> Builder:
    g = Builder("action-loop")
    noisy = g.input("actions", TensorProto.FLOAT, [1, ACTIONS, ACTION_WIDTH])
    state = g.input("state", TensorProto.FLOAT, [1, 1, ACTION_WIDTH])
    scope = "/state_adaptor"
    x = g.linear(f"{scope}/fc0", g.op(scope, "Concat", state, noisy, axis=1), ACTION_WIDTH, width)
    x = feed_forward(g, scope, x, width, width)
    predicted = predict_actions(g, x, width, depth, heads, image_tokens)

    # The noise that is left goes with the timestep, so the last step gives the prediction itself.
    # The 1 keeps a repeat after the last from dividing by 0.
    scope = "/scheduler"
    after, before = (
        g.op(scope, "Cast", t, to=TensorProto.FLOAT)
        for t in (count_down(g, "t", steps, "next_t"), "t")
    )
    left = g.op(scope, "Div", after, g.op(scope, "Add", before, 1.0))
    g.op(scope, "Add", predicted, g.op(scope, "Mul", g.op(scope, "Sub", noisy, predicted), left))
    g.output("next_actions", [1, ACTIONS, ACTION_WIDTH], is_first=True)
    return g
