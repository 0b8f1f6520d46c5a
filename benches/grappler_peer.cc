// Times TensorFlow's own indexed graph, grappler::utils::MutableGraphView, on a binary GraphDef.
// usage: grappler_peer IN.pb OUT.pb   (built by peers.py). Prints the seconds that it took.
// It leaves `_class` colocation stale on a rename, so it does less work than tfedit must.
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <vector>

#include "google/protobuf/arena.h"
#include "tensorflow/core/grappler/utils/graph_view.h"
#include "tensorflow/core/platform/env.h"

namespace tf = tensorflow;
using Clock = std::chrono::steady_clock;

static void check(const absl::Status& status) {
  if (status.ok()) return;
  std::fprintf(stderr, "%s\n", std::string(status.message()).c_str());
  std::_Exit(1);
}

int main(int argc, char** argv) {
  if (argc != 3) return 2;
  google::protobuf::Arena arena;
  auto* graph = google::protobuf::Arena::Create<tf::GraphDef>(&arena);
  const auto start = Clock::now();
  check(tf::ReadBinaryProto(tf::Env::Default(), argv[1], graph));

  absl::Status status;
  tf::grappler::utils::MutableGraphView view(graph, &status);
  check(status);

  auto* mutation = view.GetMutationBuilder();
  for (int i = 0; i < view.NumNodes(); i += 10) {
    auto* node = view.GetNode(i);
    const std::string name = node->GetName() + "_renamed";
    mutation->UpdateNodeName(node, name);
    int port = 0;
    for (const auto& consumers : node->GetRegularFanouts()) {
      for (const auto& consumer : consumers)
        mutation->AddOrUpdateRegularFanin(consumer.node_view(), consumer.index(), {name, port});
      ++port;
    }
    for (const auto& consumer : node->GetControlledFanouts()) {
      mutation->RemoveControllingFanin(consumer.node_view(), node->GetName());
      mutation->AddControllingFanin(consumer.node_view(), name);
    }
  }
  check(mutation->Apply());

  check(tf::WriteBinaryProto(tf::Env::Default(), argv[2], *graph));
  std::printf("seconds %.6f\n", std::chrono::duration<double>(Clock::now() - start).count());
  std::fflush(stdout);
  std::_Exit(0);
}
