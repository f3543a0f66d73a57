# A guard changed its state.

uint8 UNAVAILABLE=0
uint8 OK=1
uint8 TRIPPED=2

std_msgs/Header header   # stamp: when the guard saw it, on clock_id
string clock_id
string guard
uint8 bit
uint8 state
string action            # record, baseline or damp
string subject           # the joint, topic, controller or run concerned, if there is one
float64 value
float64 limit
string detail
string request_id        # the freeze request that this event caused, if any
