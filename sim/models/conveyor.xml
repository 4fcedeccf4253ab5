<mujoco model="conveyor">
  <include file="tabletop.xml"/>
  <include file="so101.xml"/>

  <!-- The belt's velocity for each tick of ten seconds. See World.belt_velocities. -->
  <size nuserdata="300"/>

  <worldbody>
    <!-- A mark on the table: nothing collides with it. -->
    <geom name="pad" type="cylinder" pos="0.255 0 0" size="0.033 0.0006" rgba="0.05 0.7 0.25 1"
          contype="0" conaffinity="0"/>
    <!-- A plain slab that stands just proud of the table, with too much inertia for the arm to slow it. -->
    <body name="belt" pos="0.172 0 -0.0194">
      <joint name="belt" type="slide" axis="0 1 0" armature="10000"/>
      <geom type="box" size="0.037 2 0.02" mass="1" rgba="0.42 0.5 0.62 1" friction="0.5" solref="0.01 1"/>
    </body>
    <body name="cube" pos="0.172 0 0.0131">
      <freejoint name="cube"/>
      <geom name="cube" type="box" size="0.0125 0.0125 0.0125" mass="0.015" rgba="1 0.04 0.04 1"
            friction="0.5" solref="0.01 1"/>
    </body>
  </worldbody>

  <contact>
    <exclude body1="world" body2="belt"/>
  </contact>
</mujoco>
