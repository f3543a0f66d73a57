# Compiles Unitree's types, without which ROS can't subscribe to a robot's topics even for their raw bytes.
# They are installed where ROS doesn't look, so they never hide the user's own unitree_hg or unitree_go.
# g1_flight_recorder.resources.add_unitree_packages loads them where those are missing.
include(ExternalProject)

set(layouts "${PROJECT_SOURCE_DIR}/${PROJECT_NAME}/robots/wire.py")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${layouts}")
foreach(package unitree_hg unitree_go)
  set(folder "${PROJECT_BINARY_DIR}/${package}")
  execute_process(
    COMMAND "${Python3_EXECUTABLE}" "${CMAKE_CURRENT_LIST_DIR}/write_package.py" ${package} "${folder}/source"
    COMMAND_ERROR_IS_FATAL ANY)
  ExternalProject_Add(${package}_types
    SOURCE_DIR "${folder}/source"
    BINARY_DIR "${folder}/build"
    BUILD_ALWAYS ON
    CMAKE_ARGS --no-warn-unused-cli -DBUILD_TESTING=OFF -DCMAKE_INSTALL_MESSAGE=NEVER
      "-DCMAKE_INSTALL_PREFIX=${folder}/install" -DPYTHON_INSTALL_DIR=python
      "-DCMAKE_INSTALL_RPATH=$ORIGIN:$ORIGIN/../../lib"
      "-DCMAKE_PROJECT_INCLUDE=${PROJECT_SOURCE_DIR}/scripts/message-settings.cmake"
      "-DPYTHON_EXECUTABLE=${Python3_EXECUTABLE}" "-DPython3_EXECUTABLE=${Python3_EXECUTABLE}")
  install(DIRECTORY "${folder}/install/" DESTINATION lib/${PROJECT_NAME}/${package}
    FILES_MATCHING PATTERN *.so PATTERN *.py PATTERN *.msg
    PATTERN include EXCLUDE PATTERN cmake EXCLUDE PATTERN ament_index EXCLUDE PATTERN __pycache__ EXCLUDE)
endforeach()
