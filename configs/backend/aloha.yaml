# gym-aloha's two arms. Its other task is backend.id=gym_aloha:gym_aloha/AlohaInsertion-v0
defaults: [gym, _self_]
id: gym_aloha:gym_aloha/AlohaTransferCube-v0
options: {obs_type: pixels_agent_pos}
action_kind: joint_position
# Its action space claims -1 to 1, which excludes its own start pose. These are its actuators' ranges.
channels:
  left_waist: {unit: rad, range: [-3.14158, 3.14158], measured: agent_pos_0}
  left_shoulder: {unit: rad, range: [-1.85005, 1.25664], measured: agent_pos_1}
  left_elbow: {unit: rad, range: [-1.76278, 1.6057], measured: agent_pos_2}
  left_forearm_roll: {unit: rad, range: [-3.14158, 3.14158], measured: agent_pos_3}
  left_wrist_angle: {unit: rad, range: [-1.8675, 2.23402], measured: agent_pos_4}
  left_wrist_rotate: {unit: rad, range: [-3.14158, 3.14158], measured: agent_pos_5}
  left_gripper: {unit: opening, range: [0, 1], measured: agent_pos_6}
  right_waist: {unit: rad, range: [-3.14158, 3.14158], measured: agent_pos_7}
  right_shoulder: {unit: rad, range: [-1.85005, 1.25664], measured: agent_pos_8}
  right_elbow: {unit: rad, range: [-1.76278, 1.6057], measured: agent_pos_9}
  right_forearm_roll: {unit: rad, range: [-3.14158, 3.14158], measured: agent_pos_10}
  right_wrist_angle: {unit: rad, range: [-1.8675, 2.23402], measured: agent_pos_11}
  right_wrist_rotate: {unit: rad, range: [-3.14158, 3.14158], measured: agent_pos_12}
  right_gripper: {unit: opening, range: [0, 1], measured: agent_pos_13}
