<mujoco model="push">
  <include file="tabletop.xml"/>
  <include file="so101.xml"/>

  <worldbody>
    <!-- A mark on the table: nothing collides with it. -->
    <geom name="target" type="cylinder" pos="0.22 0.085 0" size="0.033 0.0006" rgba="0.05 0.7 0.25 1"
          contype="0" conaffinity="0"/>
    <!-- The block has the cube's name and its origin's height, so that the disturbances can move it.
         Its priority makes its sides slippery to the fingers, which would otherwise tip it up. -->
    <body name="cube" pos="0.2 -0.04 0.0125">
      <freejoint name="cube"/>
      <geom name="cube" type="cylinder" pos="0 0 -0.0025" size="0.02 0.01" mass="0.03" rgba="1 0.04 0.04 1"
            priority="2" friction="0.15" solref="0.01 1"/>
    </body>
  </worldbody>

  <contact>
    <pair geom1="table" geom2="cube" friction="0.5 0.5" solref="0.01 1"/>
  </contact>
</mujoco>
