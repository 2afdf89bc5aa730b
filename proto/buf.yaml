version: v2
lint:
  use: [STANDARD]
  except:
    # tensorops.v1.TensorOps is a public name.
    - SERVICE_SUFFIX
  ignore:
    # Its names are those of the Open Inference Protocol.
    - inference
