-- An Lmod module for hpcprof in a virtual environment of its own. See docs/installing.md.
--
-- Copy this file to PREFIX/modulefiles/hpcprof/VERSION.lua, where PREFIX/VERSION is that
-- environment. To keep it elsewhere, set `root` by hand.
local prefix = myFileName():gsub("/modulefiles/[^/]+/[^/]+$", "")
local root = pathJoin(prefix, myModuleVersion())

whatis("Name: hpcprof")
whatis("Version: " .. myModuleVersion())
whatis("Description: An MPI-aware profiler to leave on for every HPC job")
help([[
Put `hpcprof run` between the launcher and the program, then read the report:

    srun hpcprof run ./solver input.yaml
    hpcprof report

It works with any MPI module. `hpcprof --help` lists the commands.
]])

-- Not root/bin: the environment's python and pip would hide the user's own.
local commands = pathJoin(root, "commands")
if mode() == "load" and not isFile(pathJoin(commands, "hpcprof")) then
    LmodError("There is no " .. commands .. "/hpcprof. Link it to " .. root .. "/bin/hpcprof.")
end
prepend_path("PATH", commands)
