// Sends a run's identity and one policy step to the relay. controller.md describes the packets.
// Build it with: c++ -std=c++17 tap.cpp -o tap

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <string>
#include <vector>

// Never waits. If it fails, drop the step; unless errno is EAGAIN, close the socket and connect again later.
bool send_packet(int fd, const std::string& packet) {
  return send(fd, packet.data(), packet.size(), MSG_NOSIGNAL) >= 0;
}

bool is_same_user(int fd) {
  ucred peer{};
  socklen_t size = sizeof peer;
  return getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 && peer.uid == geteuid();
}

// Returns -1 if no relay of this user is there.
int connect_relay(const std::string& identity) {
  const char* domain = std::getenv("ROS_DOMAIN_ID");
  const std::string name = std::string("g1_flight_recorder.tap.") + (domain && *domain ? domain : "0");
  sockaddr_un address{};
  address.sun_family = AF_UNIX;
  const size_t length = name.copy(address.sun_path + 1, sizeof address.sun_path - 1);
  const int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
  if (connect(fd, reinterpret_cast<sockaddr*>(&address), offsetof(sockaddr_un, sun_path) + 1 + length) == 0 &&
      is_same_user(fd) && send_packet(fd, identity)) {
    return fd;
  }
  close(fd);
  return -1;
}

bool send_step(int fd, uint64_t tick, const std::vector<float>& observation, const std::vector<float>& action) {
  std::string packet = R"({"version":1,"type":"PolicyStep","policy":"walk","source":2,"alpha":1,"tick":)" +
      std::to_string(tick) + R"(,"arrays":[["observation","float32",)" + std::to_string(observation.size()) +
      R"(],["raw_action","float32",)" + std::to_string(action.size()) + "]]}\n";
  for (const auto* values : {&observation, &action}) {
    packet.append(reinterpret_cast<const char*>(values->data()), values->size() * sizeof(float));
  }
  return send_packet(fd, packet);
}

int main() {
  const int fd = connect_relay(
      R"({"version":1,"type":"RunIdentity","run_id":"run-1","controller":"cpp_walk",)"
      R"("candidate":{"name":"walk","format":"onnx","checkpoint_path":"/opt/policy.onnx","checkpoint_sha256":"..."}})");
  return send_step(fd, 0, {0.5f, -1.0f, 2.0f}, {0.25f}) ? 0 : 1;
}
