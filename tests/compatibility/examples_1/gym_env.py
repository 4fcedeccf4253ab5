"""One of our tasks as a Gymnasium environment, played by its expert: python examples/gym_env.py"""

import gymnasium

from sim.tasks.pick_place import PickPlace

with gymnasium.make("sim.gym:policyloop/PickPlace-v0", cameras=["front"]) as env:
    observation, info = env.reset(seed=0)
    print("Joints:", observation["agent_pos"].shape, "Image:", observation["pixels"]["front"].shape)
    expert, world = PickPlace(), env.unwrapped.backend.world
    terminated = truncated = False
    while not (terminated or truncated):
        observation, reward, terminated, truncated, info = env.step(expert.expert_action(world))
    print("Success:", info["is_success"])
