"""Images."""

import calls

GRADCHECK_OPS = {
    **calls.plain(
        "tf.image",
        """resize resize_with_pad resize_with_crop_or_pad crop_and_resize crop_to_bounding_box pad_to_bounding_box
        central_crop flip_left_right flip_up_down transpose image_gradients total_variation sobel_edges
        per_image_standardization rot90 extract_patches rgb_to_grayscale rgb_to_yiq rgb_to_yuv yiq_to_rgb yuv_to_rgb
        rgb_to_hsv hsv_to_rgb grayscale_to_rgb adjust_brightness adjust_gamma adjust_contrast adjust_saturation
        adjust_hue psnr ssim stateless_random_flip_left_right stateless_random_flip_up_down""",
    ),
    **calls.plain("tf.compat.v1.image", "resize_bilinear resize_nearest_neighbor resize_bicubic"),
}
