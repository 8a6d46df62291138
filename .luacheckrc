-- What Redis gives a script. `require` is the bundler's.
std = 'lua51'
read_globals = { 'redis', 'cjson', 'ARGV' }
not_globals = { 'io', 'os', 'debug', 'print', 'package', 'dofile', 'loadfile', 'setfenv', 'getfenv' }
files['state/lua/declared'] = { max_line_length = false }
