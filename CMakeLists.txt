cmake_minimum_required(VERSION 3.19)
project(g1_flight_recorder)

# scripts/in-env and setup.py take the Python code from elsewhere and need the messages alone.
option(G1_INTERFACES_ONLY "Build and install only the messages and services" OFF)

include(scripts/message-settings.cmake)

find_package(ament_cmake REQUIRED)
find_package(rosidl_default_generators REQUIRED)
find_package(diagnostic_msgs REQUIRED)
find_package(std_msgs REQUIRED)

file(GLOB interfaces CONFIGURE_DEPENDS RELATIVE "${PROJECT_SOURCE_DIR}" msg/*.msg srv/*.srv)
rosidl_generate_interfaces(${PROJECT_NAME} ${interfaces} DEPENDENCIES diagnostic_msgs std_msgs)
ament_export_dependencies(rosidl_default_runtime)
include(scripts/unitree/types.cmake)

if(NOT G1_INTERFACES_ONLY)
  # rosidl owns the Python package of this name and writes its top __init__.py, so
  # ament_python_install_package would be a duplicate target.
  install(DIRECTORY ${PROJECT_NAME} DESTINATION "${PYTHON_INSTALL_DIR}"
    PATTERN __pycache__ EXCLUDE
    REGEX "${PROJECT_NAME}/__init__\\.py$" EXCLUDE)
  ament_python_install_package(g1_common)
  ament_python_install_package(g1_state_tools)
  install(DIRECTORY config launch DESTINATION share/${PROJECT_NAME} PATTERN __pycache__ EXCLUDE)

  # One small starter for each node, where `ros2 run` looks, and for each program also on PATH.
  function(install_starter name MODULE)
    configure_file(scripts/starter.py.in "starters/${name}" @ONLY)
    foreach(destination lib/${PROJECT_NAME} ${ARGN})
      install(PROGRAMS "${PROJECT_BINARY_DIR}/starters/${name}" DESTINATION ${destination})
    endforeach()
  endfunction()
  install_starter(g1-incident g1_flight_recorder.cli bin)
  install_starter(g1-state g1_state_tools.cli bin)
  foreach(node recorder authority simulator controller relay shadow)
    install_starter(${node} g1_flight_recorder.nodes.${node})
  endforeach()
  foreach(node fold lane)
    install_starter(${node} g1_state_tools.nodes.${node})
  endforeach()
endif()

ament_package()
