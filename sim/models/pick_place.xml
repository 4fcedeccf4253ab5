<mujoco model="pick_place">
  <include file="tabletop.xml"/>
  <include file="so101.xml"/>

  <worldbody>
    <!-- A mark on the table: nothing collides with it. -->
    <geom name="pad" type="cylinder" pos="0.195 0.125 0" size="0.033 0.0006" rgba="0.05 0.7 0.25 1"
          contype="0" conaffinity="0"/>
    <body name="cube" pos="0.195 0 0.0125">
      <freejoint name="cube"/>
      <geom name="cube" type="box" size="0.0125 0.0125 0.0125" mass="0.015" rgba="1 0.04 0.04 1"
            friction="0.5" solref="0.01 1"/>
    </body>
  </worldbody>
</mujoco>
