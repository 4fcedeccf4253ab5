"""Arms that take a stream of commands at hundreds of hertz: ROS 2, Franka, Universal Robots and Piper."""
