# Meta-World's own scripted expert, which is what policy=expert means with backend=metaworld
_target_: policyloop.sim.metaworld.MetaWorldExpert
task: ${oc.select:backend.task,null}
rows: 32  # Actions in a chunk
