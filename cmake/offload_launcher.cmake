# Stands between Ninja and Clang, and makes a GPU compile of CMake's C++ compile (docs/kernels-in-modules.md).
# Inputs: LANGUAGE (cuda or hip), ARCHITECTURES (comma-separated), FLAGS_FILE, and the command after `--`.
cmake_minimum_required(VERSION 4.0)

function(run)
  execute_process(${ARGV} RESULTS_VARIABLE results)
  if(NOT results MATCHES "^[0;]+$")
    cmake_language(EXIT 1)
  endif()
endfunction()

math(EXPR last "${CMAKE_ARGC} - 1")
foreach(position RANGE ${last})
  string(REPLACE ";" "\\;" argument "${CMAKE_ARGV${position}}")
  list(APPEND arguments "${argument}")
endforeach()
list(FIND arguments "--" separator)
math(EXPR first "${separator} + 1")
list(SUBLIST arguments ${first} -1 command)

if("-DWEFT_NO_KERNELS" IN_LIST command)
  run(COMMAND ${command})
  return()
endif()

list(POP_FRONT command compiler)
list(GET command -1 source)
# CMake names the language of a .cu or .hip file, which would override ours.
list(FIND command "-x" language_flag)
if(language_flag GREATER -1 AND source MATCHES "\\.(cu|hip)$")
  list(REMOVE_AT command ${language_flag})
  list(REMOVE_AT command ${language_flag})
endif()
set(map_argument ${command})
list(FILTER map_argument INCLUDE REGEX "^@.*\\.modmap$")
list(FILTER command EXCLUDE REGEX "^@.*\\.modmap$")
if(map_argument)
  string(SUBSTRING "${map_argument}" 1 -1 map_file)
  file(READ "${map_file}" module_map)
  separate_arguments(module_map UNIX_COMMAND "${module_map}")
endif()

if(source MATCHES "/modules/prelude/standard.cppm$")
  file(WRITE "${FLAGS_FILE}.own" "${command}")
elseif(module_map MATCHES "=weft[a-z0-9_.:]*=[^;]*@synth")
  set(own)
  if(EXISTS "${FLAGS_FILE}.own")
    file(READ "${FLAGS_FILE}.own" own)
  endif()
  set(extra ${command})
  list(FILTER extra INCLUDE REGEX "^-")
  list(FILTER extra EXCLUDE REGEX "^-([DIWMoc]|i[sd])")
  list(REMOVE_ITEM extra ${own} -fPIC -fPIE)
  list(JOIN extra " " extra)
  message(FATAL_ERROR "weft: the target of ${source} has options that weft's targets lack: ${extra}\n"
                      "So CMake built weft's interfaces again, without the GPU's passes. Set them before adding weft, "
                      "or set COMPILE_OPTIONS on the sources.")
endif()

string(REPLACE "," ";" architectures "${ARCHITECTURES}")
list(TRANSFORM architectures PREPEND --offload-arch= OUTPUT_VARIABLE offload)
list(APPEND offload -x ${LANGUAGE} "@${FLAGS_FILE}")

# Nothing may precede `module;`, so only ordinary sources get the vendor's headers forced on them.
file(STRINGS "${source}" module_declaration REGEX "^(export +)?module[ ;]" LIMIT_COUNT 1)
if(module_declaration)
  list(APPEND offload -nogpuinc)
else()
  list(APPEND offload -include weft/hip.hpp)
endif()

# weft asks the host's code whether this source keeps NaN, and unoptimised code always does. Its kernels would not.
if(command MATCHES "(^|;)-f(fast-math|finite-math-only)(;|$)" AND NOT command MATCHES ";-O[1-3sz]?;")
  list(APPEND command -Xarch_host -O1)
endif()

# A BMI is valid only for the pass that wrote it: each pass reads and writes x.pcm.<pass>.
foreach(pass host ${architectures})
  foreach(entry IN LISTS module_map)
    if(entry MATCHES "^-fmodule-file=")
      list(APPEND offload -Xarch_${pass} "${entry}.${pass}")
    elseif(entry MATCHES "^-fmodule-output=(.*)")
      set(plain_interface "${CMAKE_MATCH_1}")
      # The driver refuses this flag for several passes, so -Wp hands it straight to each front end.
      list(APPEND offload -Xarch_${pass} "-Wp,${entry}.${pass}")
    endif()
  endforeach()
endforeach()

if(plain_interface)
  # Sources without kernels, and clangd, import the plain BMI. It is built alongside; its object is not needed.
  run(COMMAND ${compiler} ${module_map} ${command} -S -emit-llvm -Xclang -disable-llvm-passes
              -Wno-unused-command-line-argument -o "${plain_interface}.ll" -MF "${plain_interface}.d"
      COMMAND ${compiler} ${offload} -Xclang -fmodules-reduced-bmi ${command})
else()
  run(COMMAND ${compiler} ${offload} ${command})
endif()
