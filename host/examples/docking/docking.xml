<!--
  A servicer and its client, seen from the side once they have docked. Units are SI.

        module ┌─┐ ─ ─ swings ─ ─► ┌ ┐
            ┌──┴─┴──╥┐           ┌─┴─┴────┐ berth        z
            │servicer╞═══● port ▐╡ client │              ▲
            └────────┘ probe     └────────┘              └─► x

  A sensor, actuator or weld named BENCH/SIGNAL stands for that bench's signal.
-->
<mujoco model="docking">
  <compiler angle="radian"/>
  <!-- Of MuJoCo's integrators, RK4 is the one for keeping momentum. -->
  <option gravity="0 0 0" timestep="0.005" integrator="RK4"/>

  <default>
    <geom solref="0.05 1" friction="0.3"/>
    <equality solref="0.03 1" solimp="0.99 0.99 0.001"/>
  </default>

  <worldbody>
    <body name="servicer" pos="-2.4 0.2 -0.12" euler="0 0 0.08">
      <freejoint/>
      <geom type="box" size="0.25 0.25 0.25" mass="40"/>
      <site name="probe" pos="0.45 0 0"/>
      <!-- The probe's spring takes the impact. A rigid probe would strain against the latch. -->
      <body name="plunger" pos="0.45 0 0">
        <joint type="slide" axis="1 0 0" stiffness="2000" damping="60"/>
        <geom type="capsule" fromto="-0.2 0 0 -0.02 0 0" size="0.02" mass="0.5" solref="0.01 1" priority="1"/>
        <site name="tip" size="0.03"/>
      </body>
      <body name="arm" pos="0.25 0 0.47">
        <joint name="swing" axis="0 0 1" damping="8"/>
        <joint name="lift" type="slide" axis="0 0 1" damping="100"/>
        <geom type="capsule" fromto="0 0 0 -0.45 0 0" size="0.015" mass="2" contype="0" conaffinity="0"/>
      </body>
    </body>

    <!-- It starts under the arm's tip: at -0.2 0 0.37 in the servicer's frame. -->
    <body name="module" pos="-2.59936 0.18402 0.25" euler="0 0 0.08">
      <freejoint/>
      <geom type="box" size="0.08 0.08 0.08" mass="8"/>
    </body>

    <body name="client">
      <freejoint/>
      <geom type="box" size="0.3 0.25 0.25" mass="60"/>
      <geom type="cylinder" fromto="-0.3 0 0 -0.45 0 0" size="0.08" mass="0"/>
      <site name="port" pos="-0.45 0 0" type="box" size="0.02 0.08 0.08"/>
      <site name="berth" pos="-0.2 0 0.25" type="box" size="0.15 0.15 0.02"/>
      <body name="jaw" pos="-0.08 0 0.27">
        <joint name="jaw" type="slide" axis="-1 0 0" damping="10"/>
        <geom type="box" size="0.01 0.05 0.02" mass="0.5" contype="0" conaffinity="0"/>
      </body>
    </body>
  </worldbody>

  <equality>
    <weld name="servicer/latch.closed" body1="client" body2="servicer" anchor="0.45 0 0" active="false"/>
    <weld name="servicer/arm.gripping" body1="arm" body2="module"/>
    <weld name="client/berth.clamped" body1="client" body2="module" active="false"/>
  </equality>

  <actuator>
    <position name="servicer/arm.swing_demand" joint="swing" kp="20"/>
    <position name="servicer/arm.lift_demand" joint="lift" kp="400"/>
    <position name="client/berth.jaw_demand" joint="jaw" kp="100"/>
  </actuator>

  <sensor>
    <framepos name="servicer/tracker.position" objtype="site" objname="port" reftype="site" refname="probe"/>
    <framequat name="servicer/tracker.attitude" objtype="site" objname="port" reftype="site" refname="probe"/>
    <touch name="servicer/latch.force" site="tip"/>
    <jointpos name="servicer/arm.swing" joint="swing"/>
    <jointpos name="servicer/arm.lift" joint="lift"/>
    <jointpos name="servicer/arm.jaw_seen" joint="jaw"/>
    <framelinvel name="servicer/truth.approach" objtype="site" objname="probe" reftype="site" refname="port"/>
    <touch name="servicer/truth.force" site="tip"/>
    <subtreelinvel name="servicer/truth.drift" body="world"/>
    <subtreeangmom name="servicer/truth.angular_momentum" body="world"/>

    <touch name="client/berth.port_force" site="port"/>
    <touch name="client/berth.seat_force" site="berth"/>
    <jointpos name="client/berth.jaw" joint="jaw"/>
  </sensor>
</mujoco>
