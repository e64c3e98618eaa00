"""Arrays inside a loop whose lengths differ from trip to trip, which no tensor of a TensorRT loop may do."""
