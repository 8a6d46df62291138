#!lua flags=allow-oom
-- Hand back attempts that their process has finished with, and whose end the store has forgotten.
-- In:  holder, attempts (each as run:step@fence)
-- Out: nothing
--include blame
for _, attempt in ipairs(args.attempts) do
  local ref, fence = string.match(attempt, '^(.*)@(.*)$')
  local step = load_step(split_ref(ref))
  if step and step.place == 'running' and step.holder == args.holder and step.fence == fence then
    interrupt(step, load_run(step.run), 'forgotten')
  end
end
