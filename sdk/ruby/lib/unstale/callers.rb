# frozen_string_literal: true

module Unstale
  # Finds whose code is calling a hook.
  module Callers
    OURS = "#{__dir__}/".freeze
    DEPTHS = [12, 27].freeze # each frame costs time, and a few nearly always do

    # The stack, from the caller of the hook up to the first frame whose file is not among the `helpers`.
    # That frame, which is the last, is of the code that wanted the result.
    def self.through(helpers)
      frames = nil
      DEPTHS.each do |depth|
        frames = caller_locations(1, depth).reject { |frame| frame.path.to_s.start_with?(OURS, "<internal:") }
        wanting = frames.index { |frame| !helpers.match?(frame.path) }
        return frames.first(wanting + 1) if wanting
      end
      frames
    end

    # The file of that last frame, or "" if it is the application's own, whatever its folders are called.
    def self.library(frames)
      path = frames.last&.path.to_s
      application?(path) ? "" : path
    end

    def self.application?(path) = path.start_with?(root) && !path.start_with?(OURS) && !path.include?("/gems/")

    def self.root
      @root ||= "#{Rails.root}/"
    end
  end
end
