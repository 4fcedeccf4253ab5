<!-- What the tabletop tasks share: solver settings, table, lights and fixed cameras. -->
<mujoco model="tabletop">
  <!-- Eight steps a tick at 30 Hz. Elliptic cones and impratio keep a pinched object from creeping. -->
  <option timestep="0.004166666666666667" integrator="implicitfast" cone="elliptic" impratio="10"/>
  <statistic extent="0.5" center="0.15 0 0.05"/>

  <visual>
    <headlight ambient="0.42 0.42 0.42" diffuse="0.22 0.22 0.22" specular="0 0 0"/>
    <map znear="0.01" zfar="20"/>
  </visual>

  <worldbody>
    <light directional="true" pos="0.4 -0.3 1" dir="-0.3 0.25 -1" diffuse="0.42 0.42 0.42" specular="0 0 0"/>
    <geom name="table" type="plane" size="2 2 1" rgba="0.88 0.88 0.86 1" friction="0.5"/>
    <camera name="front" pos="0.63 0.004 0.45" xyaxes="0 1 0 -0.692 0 0.722" fovy="31"/>
    <camera name="spectator" pos="0.6 -0.235 0.42" xyaxes="0.462 0.887 0 -0.462 0.24 0.854" fovy="35"/>
  </worldbody>
</mujoco>
