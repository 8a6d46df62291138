#!lua flags=allow-oom
-- A running model step has found out which model it uses. Take it through that model's gates, if they are open.
-- In:  run, step, fence, model (see lib/gates)
-- Out: 1 if it may make its request, else 0
--include gates
local step = load_step(args.run, args.step)
if not step or step.fence ~= args.fence or step.place ~= 'running' then return 0 end
if step.model_key == args.model.key then return 1 end
local gates = {}
add_model_gates(gates, args.model, step)
if barred_by(gates) then return 0 end
pass(step, gates)
step.model_key = args.model.key
save_step(step)
return 1
