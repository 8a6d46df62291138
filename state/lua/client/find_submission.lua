#!lua flags=no-writes
-- Look an input up without storing it, for when Redis is too full to run `submit`.
local submissions = require('lib.runs.submissions')

---@param args client.find_submission
---@return Accepted?
return function(args) return submissions.earlier(args.submission) end
